//! `ferrule wheels`

use std::path::PathBuf;

use ferrule_engine::{Env, Error};

use crate::answer::{Answer, count};

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Write the list of a folder's wheels and their digests, to be served beside them
    Index { folder: PathBuf },
}

pub(crate) fn run(Action::Index { folder }: &Action, env: &Env) -> Result<Answer, Error> {
    let listed = ferrule_wheels::write_index(&env.absolute(folder))?;
    let file = folder.join(ferrule_wheels::INDEX_FILE);
    Ok(Answer::plain(format!("Listed {} in {}", count(listed, "wheel", "wheels"), file.display())))
}
