//! A build that missed the cache: lock, look up again, compile, link and publish.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use ferrule_cache::{Artifact, Checker, Doubt, Index, Key, Manifest, Miss};
use ferrule_toolchain::{DeviceLink, Language, Linking, NO_FAST_PATHS, Prepared, beside};

use crate::build::Request;
use crate::crowd::Crowd;
use crate::governor::Demand;
use crate::history::{self, Outcome};
use crate::imported::NO_BUILD;
use crate::objects::Object;
use crate::plan::{Plan, Revision};
use crate::portable::Portable;
use crate::sharing::Sharing;
use crate::steps::{Made, Workshop};
use crate::{Dependency, Error, Event, Source, hint, load, nameless};

pub(crate) struct Maker<'a> {
    pub request: Request<'a>,
    pub plan: &'a Plan,
    pub workshop: &'a Workshop<'a>,
    pub sharing: &'a Sharing<'a>,
}

struct Finished {
    artifact: Artifact,
    was_cached: bool,
    doubt: Option<Doubt>,
}

impl Maker<'_> {
    /// The library, and whether nothing had to be run for it.
    pub fn make(&self) -> Result<(Artifact, bool), Error> {
        let Self { request: Request { spec, suspect, env, .. }, plan, workshop, sharing } = *self;
        let (store, report) = (workshop.store, workshop.report);
        let crowd = Crowd::join(plan, store);
        let _lock = workshop.lock(plan.key)?;
        for source in spec.sources.iter().chain(&plan.generated) {
            if let Source::Text { name, text } = source {
                workshop.workspace.pin(&Artifact::of_text(name, text));
                store.add_text(name, text)?;
            }
        }
        let roots = plan.roots();
        let found = Checker::repairing(store).look_up(Index::Extensions, plan.key, &roots);
        let found = found.map(|hit| hit.manifest).or_else(|miss| {
            let fetched = sharing.fetch(Index::Extensions, plan.key, &roots);
            fetched.map_err(|remote| if miss == Miss::Unknown { remote } else { miss })
        });
        let reason = match (&found, suspect) {
            (Err(miss), _) => history::reason(miss, plan, &spec.name, store),
            (Ok(hit), Some(suspect))
                if hit.artifact.digest == suspect.digest
                    && load::is_worth_rebuilding(store, suspect.digest) =>
            {
                let reason = format!("the cached library did not load ({})", suspect.complaint);
                report(Event::Warning(format!("building '{}' again, because {reason}", spec.name)));
                load::rule_out_rebuilding(store, suspect.digest);
                reason
            }
            (Ok(hit), _) => return Ok((hit.artifact.clone(), true)),
        };
        if env.is_on(NO_BUILD) {
            return Err(Error::NotBuilt(reason));
        }
        if let Some(failure) = crowd.failure_while_waiting() {
            return Err(Error::Failed(failure.into()));
        }
        report(Event::Detail(format!("building '{}' because {reason}", spec.name)));
        plan.warnings.iter().for_each(|warning| report(Event::Warning(warning.clone())));
        store.sweep();

        let record = history::begin(&spec.name, reason, plan, store);
        let mut result = self.run_steps(found.is_err() && suspect.is_none());
        if let Err(Error::Failed(failure)) = &mut result {
            failure.transcript = workshop.transcript().clone();
            failure.hint = hint::for_request(failure, self.request, plan).or(failure.hint.take());
        }
        match &result {
            Ok(Finished { doubt: None, .. }) => record.end(Outcome::Built),
            Ok(Finished { doubt: Some(doubt), .. }) => {
                record.end(Outcome::NotCached(doubt.to_string()))
            }
            Err(Error::Interrupted) => {}
            Err(_) => record.end(Outcome::Failed),
        }
        if let (Err(Error::Failed(failure)), true) = (&result, workshop.workspace.is_whole()) {
            crowd.tell(failure);
        }
        result.map(|finished| (finished.artifact, finished.was_cached))
    }

    fn run_steps(&self, may_reuse: bool) -> Result<Finished, Error> {
        let Self { plan, workshop, .. } = *self;
        let is_fast = may_reuse && !self.request.env.is_on(NO_FAST_PATHS);
        // Only torch's libraries are large enough for the linker to matter. A package's is its author's choice.
        let is_worth_it =
            self.request.spec.uses(Dependency::Torch) && self.request.spec.package_call().is_none();
        let fast_link = plan
            .link
            .with_fast_linker()
            .filter(|_| is_fast && is_worth_it && !plan.has_intermediate_code());
        let first_choice = fast_link.as_ref().unwrap_or(&plan.link);
        let (objects, prepared) =
            beside(|| self.make_objects(may_reuse), || self.prepare(first_choice));
        let (mut objects, mut were_cached) = objects?;
        if let Some(link) = &plan.device_link {
            let (made, was_cached) = self.link_device_code(link, &objects, may_reuse)?;
            objects.push(Object { made, is_nameless: false });
            were_cached &= was_cached;
        }
        let digests = objects.iter().map(|object| object.made.artifact.digest);
        let link_key = plan.link_key.clone().digests("object", digests).finish();
        let hit = may_reuse
            .then(|| workshop.look_up(Index::Links, link_key, plan.link.roots()))
            .flatten();
        let was_cached = were_cached && hit.is_some();
        let Made { artifact, inputs } = match hit {
            Some(hit) => hit.into(),
            None => {
                // Beside the compiles, the probe may have been killed for lack of memory.
                let known = prepared.ok().filter(Prepared::knows_linker);
                let prepared = known.map_or_else(|| self.prepare(first_choice), Ok)?;
                self.link(fast_link.as_ref(), prepared, &objects, link_key)?
            }
        };
        let inputs = objects.into_iter().map(|object| object.made.inputs).chain([inputs]).collect();
        let doubt = match inputs {
            Ok(inputs) => {
                self.publish(Manifest::new(inputs, artifact.clone()))?;
                None
            }
            Err(doubt) => Some(doubt),
        };
        Ok(Finished { artifact, was_cached, doubt })
    }

    fn publish(&self, manifest: Manifest) -> Result<(), Error> {
        let Self { request: Request { spec, host, env, .. }, plan, workshop, sharing } = *self;
        // A package's extension travels in its wheel.
        let portable = spec.package_call().is_none().then(|| Portable::of(spec, host, env).ok());
        let passport = portable
            .flatten()
            .and_then(|it| it.passport(plan, &manifest.inputs, host, workshop.store));
        let manifest = manifest.with_passport(passport);
        workshop.store.publish(Index::Extensions, plan.key, &manifest)?;
        sharing.share(Index::Extensions, plan.key, &manifest);
        Ok(())
    }

    fn prepare(&self, link: &Linking) -> Result<Prepared, Error> {
        Ok(link.prepare(&self.workshop.tools, self.workshop.workspace.scratch()?.path())?)
    }

    /// `prepared` is for `fast`, if there is such a link to try first.
    fn link(
        &self,
        fast: Option<&Linking>,
        prepared: Prepared,
        objects: &[Object],
        key: Key,
    ) -> Result<Made, Error> {
        let (link, workshop) = (&self.plan.link, self.workshop);
        let paths: Vec<_> =
            objects.iter().map(|it| workshop.store.path(&it.made.artifact)).collect();
        let prepared = Cell::new(Some(prepared));
        let run = |scratch: &Path| {
            let name =
                |(index, (object, path)): (usize, (&Object, &PathBuf))| match object.is_nameless {
                    true => nameless::with_name(
                        path,
                        &self.request.spec.name,
                        scratch.join(format!("{index}.o")),
                    ),
                    false => Ok(path.clone()),
                };
            let named =
                objects.iter().zip(&paths).enumerate().map(name).collect::<Result<Vec<_>, _>>()?;
            // A second run must not be blamed for what changed before it.
            let first_choice = fast.unwrap_or(link);
            let prepared = prepared.take().map_or_else(|| self.prepare(first_choice), Ok)?;
            let ran = first_choice.run(&workshop.tools, &prepared, scratch, &named)?;
            if fast.is_none() || ran.succeeded() && ran.facts.is_ok() {
                return Ok(ran);
            }
            Ok(link.run(&workshop.tools, &self.prepare(link)?, scratch, &named)?)
        };
        let keep = |ran| workshop.keep(ran, Index::Links, key, &link.plain_command(&paths));
        workshop.step(
            format!("linking {}", link.product_name()),
            Demand::of_link(self.plan.link_key.finish()),
            run,
            keep,
        )
    }

    fn link_device_code(
        &self,
        link: &DeviceLink,
        objects: &[Object],
        may_reuse: bool,
    ) -> Result<(Made, bool), Error> {
        let workshop = self.workshop;
        let sources = self.plan.compiles.iter().zip(objects);
        let objects: Vec<_> = sources
            .filter(|(task, _)| task.compilation.language() == Language::Cuda)
            .map(|(_, it)| &it.made.artifact)
            .collect();
        let subject = link.key(workshop.tools.env).text("revision", Revision::Corrected.text());
        let key = subject.clone().digests("object", objects.iter().map(|it| it.digest)).finish();
        if let Some(hit) =
            may_reuse.then(|| workshop.look_up(Index::Links, key, link.roots())).flatten()
        {
            return Ok((hit.into(), true));
        }
        let paths: Vec<_> = objects.iter().map(|object| workshop.store.path(object)).collect();
        let made = workshop.step(
            "linking device code".into(),
            Demand::of_link(subject.finish()),
            |scratch| Ok(link.run(&workshop.tools, scratch, &paths)?),
            |ran| workshop.keep(ran, Index::Links, key, &link.plain_command(&paths)),
        );
        Ok((made?, false))
    }
}
