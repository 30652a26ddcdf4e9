//! The latest answer to each question, shared by all who ask it, with the patches that led to it.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::refusal::Refusal;

const MAX_QUESTIONS: usize = 128;
const MAX_PATCHES: usize = 8;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
/// A slow answer is reused for this many times as long as it took, up to [`MAX_REUSE`].
const REUSE_FACTOR: u32 = 2;
const MAX_REUSE: Duration = Duration::from_secs(15);

type Slot = Arc<tokio::sync::Mutex<Answer>>;

#[derive(Default)]
pub(crate) struct Answers {
    /// Each slot has the time at which it was last requested.
    slots: Mutex<HashMap<String, (Instant, Slot)>>,
    hasher: RandomState,
}

/// JSON is kept as text, which takes a tenth of the memory.
#[derive(Default)]
struct Answer {
    fresh_until: Option<Instant>,
    tag: String,
    whole: String,
    /// The patches, oldest first, each with the tag that it applies to. Together they are smaller than the whole
    /// answer.
    patches: VecDeque<(String, String)>,
}

impl Answers {
    /// Returns the members of a JSON object: `tag`, and either `whole` or the `patches` since the version `known`.
    pub(crate) async fn get(
        &self,
        question: String,
        known: &str,
        lifetime: Duration,
        work: impl Future<Output = Result<Value, Refusal>>,
    ) -> Result<String, Refusal> {
        let mut answer = self.slot(question).lock_owned().await;
        let began = Instant::now();
        if answer.fresh_until.is_none_or(|until| until <= began) {
            let (value, hasher) = (work.await?, self.hasher.clone());
            let compared = tokio::task::spawn_blocking(move || {
                answer.replace(&value, &hasher);
                answer
            });
            answer = compared.await.map_err(Refusal::broken)?;
            let reuse = (began.elapsed() * REUSE_FACTOR).min(MAX_REUSE).max(lifetime);
            answer.fresh_until = Some(Instant::now() + reuse);
        }
        Ok(answer.since(known))
    }

    fn slot(&self, question: String) -> Slot {
        let (mut slots, now) = (self.slots.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        slots.retain(|_, (asked, _)| now < *asked + FORGOTTEN_AFTER);
        if slots.len() >= MAX_QUESTIONS && !slots.contains_key(&question) {
            let oldest = slots.iter().min_by_key(|(_, (asked, _))| *asked).map(|(oldest, _)| oldest.clone());
            slots.remove(&oldest.unwrap_or_default());
        }
        let (asked, slot) = slots.entry(question).or_insert_with(|| (now, Slot::default()));
        *asked = now;
        Arc::clone(slot)
    }
}

impl Answer {
    fn replace(&mut self, value: &Value, hasher: &RandomState) {
        let whole = value.to_string();
        if whole == self.whole {
            return;
        }
        let tag = std::mem::replace(&mut self.tag, format!("{:016x}", hasher.hash_one(&whole)));
        if let Ok(before) = serde_json::from_str(&self.whole) {
            self.patches.push_back((tag, json_patch::diff(&before, value).to_string()));
        }
        while self.patches.len() > MAX_PATCHES
            || self.patches.iter().map(|(_, patch)| patch.len()).sum::<usize>() > whole.len()
        {
            self.patches.pop_front();
        }
        self.whole = whole;
    }

    fn since(&self, known: &str) -> String {
        let Self { tag, whole, patches, .. } = self;
        match patches.iter().rposition(|(from, _)| from == known) {
            _ if known == tag => format!(r#""tag":"{tag}""#),
            Some(first) => {
                let missed: Vec<_> = patches.range(first..).map(|(_, patch)| patch.as_str()).collect();
                format!(r#""tag":"{tag}","patches":[{}]"#, missed.join(","))
            }
            None => format!(r#""tag":"{tag}","whole":{whole}"#),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn world(waiting: usize) -> Value {
        json!({"waiting": waiting, "steady": "x".repeat(1000)})
    }

    async fn ask(answers: &Answers, question: &str, known: &Value, waiting: usize) -> Value {
        let known = known["tag"].as_str().unwrap_or_default();
        let members = answers.get(question.to_owned(), known, SECOND, async { Ok(world(waiting)) }).await;
        serde_json::from_str(&format!("{{{}}}", members.unwrap())).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_reader_gets_only_what_it_has_missed() {
        let answers = Answers::default();
        let first = ask(&answers, "a", &Value::Null, 0).await;
        assert_eq!(ask(&answers, "a", &first, 99).await, json!({"tag": first["tag"]}), "it is reused");
        for waiting in 1..=MAX_PATCHES + 1 {
            tokio::time::sleep(SECOND).await;
            let (reply, mut copy) = (ask(&answers, "a", &first, waiting).await, first["whole"].clone());
            if waiting > MAX_PATCHES {
                assert_eq!(reply["whole"], world(waiting));
                continue;
            }
            for patch in serde_json::from_value::<Vec<json_patch::Patch>>(reply["patches"].clone()).unwrap() {
                json_patch::patch(&mut copy, &patch).unwrap();
            }
            assert_eq!(copy, world(waiting));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn questions_are_told_apart_and_only_so_many_are_kept() {
        let answers = Answers::default();
        for number in 0..MAX_QUESTIONS * 2 {
            assert_eq!(
                ask(&answers, &number.to_string(), &Value::Null, number).await["whole"],
                world(number)
            );
        }
        assert_eq!(answers.slots.lock().unwrap().len(), MAX_QUESTIONS);
    }
}
