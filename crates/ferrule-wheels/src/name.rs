//! The parts of a wheel's file name.

use crate::Wanted;

#[derive(Debug)]
pub(crate) struct WheelName {
    pub project: String,
    pub public_version: String,
    pub local: String,
    /// The Python, ABI and platform tags. Each may be a list with dots between its items.
    pub tags: [String; 3],
}

impl WheelName {
    /// Parses the file name at the end of `path`, which has `/` between its parts.
    pub fn parse(path: &str) -> Option<Self> {
        let parts: Vec<_> = path.rsplit('/').next()?.strip_suffix(".whl")?.split('-').collect();
        let ([project, version, python, abi, platform]
        | [project, version, _, python, abi, platform]) = parts[..]
        else {
            return None;
        };
        let (public_version, local) = version.split_once('+').unwrap_or((version, ""));
        Some(Self {
            project: project.into(),
            public_version: public_version.into(),
            local: local.into(),
            tags: [python, abi, platform].map(String::from),
        })
    }

    pub fn is_release_of(&self, wanted: &Wanted) -> bool {
        is_same_project(&self.project, &wanted.project)
            && self.public_version.eq_ignore_ascii_case(wanted.public_version())
    }

    pub fn suits(&self, wanted: &Wanted) -> bool {
        let [pythons, abis, platforms] = self.tags.each_ref().map(|list| list.split('.'));
        let mut tags = pythons.flat_map(|python| abis.clone().map(move |abi| (python, abi)));
        tags.any(|(python, abi)| {
            platforms
                .clone()
                .any(|it| wanted.supported_tags.contains(&format!("{python}-{abi}-{it}")))
        })
    }
}

pub(crate) fn is_same_project(one: &str, other: &str) -> bool {
    let plain = |name: &str| {
        name.to_lowercase()
            .split(['-', '_', '.'])
            .filter(|it| !it.is_empty())
            .collect::<Vec<_>>()
            .join("_")
    };
    plain(one) == plain(other)
}
