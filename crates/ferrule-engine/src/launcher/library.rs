//! The link of a command that makes a shared library straight from one source.

use bstr::ByteSlice;
use ferrule_cache::{Checker, Index, Key, KeyBuilder};
use ferrule_sys::Env;
use ferrule_toolchain::{Compilation, Linking, Product};

use crate::context::build_context::{BuildContext, Made};
use crate::context::job::Job;
use crate::error::Error;
use crate::plan::demand::Demand;
use crate::report::replay::Replay;

pub(crate) struct LibraryStep {
    linking: Linking,
    /// Without the object's digest.
    key: KeyBuilder,
}

impl LibraryStep {
    /// `None` if the command stops at the object.
    pub fn new(
        product: &Product,
        compilation: &Compilation,
        env: &Env,
    ) -> Result<Option<Self>, Error> {
        let Product::Library(link) = product else { return Ok(None) };
        let workdir = &compilation.roots().workdir;
        let compiler = compilation.compiler().clone().for_link(&link.flags, workdir, env)?;
        let name = link.library.file_name().unwrap_or_default().display().to_string();
        let linking = Linking::new(&compiler, link.flags.clone(), name, workdir, env);
        Ok(Some(Self { key: linking.key(env).text("word", "(as given)"), linking }))
    }

    fn key(&self, object: &Made) -> Key {
        self.key.clone().digest("object", object.artifact.digest).finish()
    }

    pub fn look_up(&self, object: &Made, checker: &mut Checker) -> Option<Made> {
        Some(checker.look_up(Index::Links, self.key(object), &[self.linking.roots()]).ok()?.into())
    }

    /// The library, from the cache or else by linking it.
    pub fn get(&self, object: &Made, context: &BuildContext) -> Result<Made, Error> {
        let (link, key) = (&self.linking, self.key(object));
        if let Ok(hit) = context.look_up(Index::Links, key, link.roots()) {
            return Ok(hit.into());
        }
        let (objects, tools) = (&[context.store.path(&object.artifact)], &context.tools);
        let activity = format!("linking {}", link.product_name());
        let mut job = Job::new(context, activity, Demand::of_link(self.key.finish()));
        let ran = job.run(|scratch, earlier| {
            Ok(link.run(tools, &link.prepare(tools, scratch)?, scratch, objects, earlier)?)
        })?;
        let output = ran
            .outcome
            .output
            .replace(ran.product.as_os_str().as_encoded_bytes(), link.product_name());
        let replay = Replay::new(&output, job.seconds(), link.roots());
        context.keep_with(ran, (Index::Links, key), &link.plain_command(objects), replay.encode())
    }

    /// What the linker printed.
    pub fn output(&self, library: &Made) -> Vec<u8> {
        Replay::decode(&library.attachment).output(self.linking.roots())
    }
}
