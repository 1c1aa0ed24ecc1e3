//! Kernels' resources, as text for their author.

use super::resources::Kernel;

/// A warning names this many kernels, and counts the rest.
const MOST_NAMED: usize = 3;

impl Kernel {
    fn figures(&self) -> [(&'static str, Option<u64>); 6] {
        [
            ("registers", Some(self.registers)),
            ("shared", Some(self.shared)),
            ("constant", Some(self.constant)),
            ("stack", Some(self.stack)),
            ("spill stores", self.spill_stores),
            ("spill loads", self.spill_loads),
        ]
    }
}

fn shown(figure: Option<u64>) -> String {
    figure.map_or("?".into(), |it| it.to_string())
}

/// A heading and a line for each kernel, or no lines if there is none.
pub fn table(kernels: &[Kernel]) -> Vec<String> {
    let heading = kernels.first().map(|it| {
        format!("{:7}  {}  kernel", "GPU", it.figures().map(|(label, _)| label).join("  "))
    });
    let row = |it: &Kernel| {
        let cells =
            it.figures().map(|(label, figure)| format!("{:>1$}", shown(figure), label.len()));
        format!("{:7}  {}  {}", it.architecture, cells.join("  "), it.name)
    };
    heading.into_iter().chain(kernels.iter().map(row)).collect()
}

pub fn spill_warning(kernels: &[Kernel]) -> Option<String> {
    let spilling = Vec::from_iter(kernels.iter().filter_map(|it| {
        let bytes = it.spill_stores.filter(|bytes| *bytes > 0)?;
        Some(format!("{} on {} ({bytes} bytes)", it.name, it.architecture))
    }));
    let more = spilling.len().saturating_sub(MOST_NAMED);
    let ending = if more > 0 { format!(", and {more} more") } else { String::new() };
    let named = spilling[..spilling.len() - more].join(", ");
    (!named.is_empty()).then(|| format!("registers spill to slower memory in {named}{ending}"))
}

/// A line for each kernel that is in both lists, and whose figures differ.
pub fn changes(before: &[Kernel], after: &[Kernel]) -> Vec<String> {
    let describe = |new: &Kernel| {
        let is_same = |it: &&Kernel| (&it.name, &it.architecture) == (&new.name, &new.architecture);
        // Kernels of one name in several sources cannot be paired.
        let old =
            before.iter().find(is_same).filter(|_| after.iter().filter(is_same).count() == 1)?;
        let pairs = old.figures().into_iter().zip(new.figures()).filter(|(old, new)| old != new);
        let changed =
            Vec::from_iter(pairs.map(|((label, old), (_, new))| {
                format!("{label} {} -> {}", shown(old), shown(new))
            }));
        (!changed.is_empty())
            .then(|| format!("{} on {}: {}", new.name, new.architecture, changed.join(", ")))
    };
    after.iter().filter_map(describe).collect()
}
