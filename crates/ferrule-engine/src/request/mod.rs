//! What is asked for, as plain data: the extension, the interpreter, and the user's switches.

pub mod build_folder;
pub mod conventions;
pub mod dependency;
pub mod host;
pub mod library;
pub mod policy;
pub mod spec;

use ferrule_sys::Env;

use crate::request::host::Host;
use crate::request::policy::Policy;
use crate::request::spec::Spec;

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub spec: &'a Spec,
    pub host: &'a Host,
    pub env: &'a Env,
    pub policy: &'a Policy,
}
