//! Links with mold, lld or gold, where the choice of linker makes no difference to the result.

use std::io;
use std::path::Path;

use ferrule_toolchain::{Linking, Ran};
use object::{Object, ReadCache};

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::LinkStep;
use crate::framework::FRAMEWORK;
use crate::report::data::Reason;
use crate::request::dependency::Dependency;

pub(crate) struct FastLinker;

impl FastPath<LinkStep<'_>> for FastLinker {
    fn name(&self) -> &'static str {
        "fast_linker"
    }

    fn attempt(&self, LinkStep { request, plan }: &LinkStep) -> Result<Option<Linking>, Reason> {
        if !request.spec.uses(Dependency::Framework) {
            return Err(Reason::irrelevant(format!(
                "only {}'s libraries are large enough for the linker to matter",
                FRAMEWORK.name
            )));
        }
        if request.spec.package.is_some() {
            return Err(Reason::irrelevant("a package's linker is its author's choice"));
        }
        if plan.compiles.iter().any(|it| it.compilation.mentions("-flto")) {
            return Err(Reason::because("linkers differ under `-flto`").advise("remove that flag"));
        }
        if let Some(flag) = plan.link.flag_that_depends_on_linker() {
            return Err(Reason::because(format!(
                "another linker may take `{}` differently",
                flag.display()
            )));
        }
        let names = plan.link.fast_linkers();
        let Some(fastest) = names.first() else {
            return Err(Reason::because(format!(
                "no faster linker is known for {} here",
                plan.link.compiler().kind()
            )));
        };
        let missing = || {
            Reason::because("no faster linker is installed").advise(format!("install {fastest}"))
        };
        names.iter().find_map(|name| plan.link.with_linker(name)).map(Some).ok_or_else(missing)
    }

    fn check(&self, _: &LinkStep, ran: &Ran) -> Result<Option<Objection>, Error> {
        if !ran.succeeded() {
            return Ok(None);
        }
        let untracked = ran.facts.as_ref().err().map(ToString::to_string);
        let has_constructors = has_old_constructors(&ran.product)?;
        let reason = has_constructors
            .then(|| "only GNU ld is sure to run the constructors in `.ctors`".into());
        Ok(untracked.or(reason).map(Objection::Refused))
    }
}

/// Whether a library has constructors in the section that an old gcc uses. GNU ld moves them to where
/// the loader runs them.
fn has_old_constructors(library: &Path) -> io::Result<bool> {
    let data = ReadCache::new(ferrule_cache::open_regular(library)?);
    Ok(object::File::parse(&data).is_ok_and(|it| it.section_by_name(".ctors").is_some()))
}
