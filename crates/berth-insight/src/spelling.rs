//! The name that a user probably meant.

/// Kubernetes allows no longer name.
const MAX_NAME_LENGTH: usize = 253;
/// The budget of a whole run, as the sum of the products of the names' lengths. It takes about a fifth of a second.
const MAX_COMPARED: usize = 50_000_000;

/// Gives hints for a run that may meet any number of unknown names, until its budget is spent.
#[derive(Default)]
pub(crate) struct Hints {
    compared: usize,
}

impl Hints {
    pub(crate) fn did_you_mean<'a>(&mut self, name: &str, known: impl Iterator<Item = &'a str>) -> String {
        if self.compared > MAX_COMPARED {
            return String::new();
        }
        did_you_mean(name, known.inspect(|it| self.compared += (name.len() + 8) * (it.len() + 8)))
    }
}

/// `; did you mean "x"?` for the nearest of `known`, or nothing if none is near. Made to end a message.
pub fn did_you_mean(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let wanted = name.to_lowercase();
    let length = wanted.chars().count();
    let tolerance = (length / 3).max(1);
    let near = known.into_iter().take_while(|_| length <= MAX_NAME_LENGTH).filter_map(|known| {
        let (known, folded) = (known.as_ref(), known.as_ref().to_lowercase());
        let (extra, is_part) =
            (folded.chars().count().abs_diff(length), length > 2 && folded.contains(&wanted));
        let distance =
            if is_part || extra > tolerance { extra } else { strsim::osa_distance(&wanted, &folded) };
        let is_near = distance <= tolerance || is_part;
        (is_near && known != name).then(|| (distance, known.to_owned()))
    });
    near.min().map(|(_, nearest)| format!("; did you mean {nearest:?}?")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::did_you_mean;

    #[test]
    fn a_run_gives_hints_until_its_effort_is_spent() {
        let (mut hints, far) = (super::Hints::default(), "x".repeat(250));
        assert_eq!(hints.did_you_mean("tem", ["team"].into_iter()), "; did you mean \"team\"?");
        hints.did_you_mean("tem", std::iter::repeat_n(far.as_str(), 20_000));
        assert_eq!(hints.did_you_mean("tem", ["team"].into_iter()), "");
    }

    #[test]
    fn offers_only_a_name_that_is_near() {
        let known = ["team-a", "research", "job-train-4f2a1"];
        assert_eq!(did_you_mean("Reserach", known), "; did you mean \"research\"?");
        assert_eq!(did_you_mean("train", known), "; did you mean \"job-train-4f2a1\"?");
        assert_eq!(did_you_mean("billing", known), "");
    }
}
