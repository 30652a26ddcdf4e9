//! The name that a user probably meant.

/// `; did you mean "x"?` for the nearest of `known`, or nothing if none is near. Made to end a message.
pub fn did_you_mean(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let wanted = name.to_lowercase();
    let tolerance = (wanted.chars().count() / 3).max(1);
    let near = known.into_iter().filter_map(|known| {
        let (known, folded) = (known.as_ref(), known.as_ref().to_lowercase());
        let distance = strsim::osa_distance(&wanted, &folded);
        let is_near = distance <= tolerance || (wanted.len() > 2 && folded.contains(&wanted));
        (is_near && known != name).then(|| (distance, known.to_owned()))
    });
    near.min().map(|(_, nearest)| format!("; did you mean {nearest:?}?")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::did_you_mean;

    #[test]
    fn offers_only_a_name_that_is_near() {
        let known = ["team-a", "research", "job-train-4f2a1"];
        assert_eq!(did_you_mean("Reserach", known), "; did you mean \"research\"?");
        assert_eq!(did_you_mean("train", known), "; did you mean \"job-train-4f2a1\"?");
        assert_eq!(did_you_mean("billing", known), "");
    }
}
