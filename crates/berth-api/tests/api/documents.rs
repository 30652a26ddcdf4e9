use berth_api::documents::{MAX_DEPTH, read, to_yaml};
use serde_json::{Value, json};

use crate::yaml;

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    read(bytes.as_ref()).unwrap_err().to_string()
}

#[test]
fn yaml_and_json_streams_read_alike_in_any_encoding() {
    let expected = vec![(1, json!({"a": "é"})), (2, json!({"b": [1]}))];
    for text in [
        "---\n# nothing\n---\na: é\n---\n---\nb:\n- 1\n...\n",
        "\u{feff}a: é\r\n---\r\nb: [1]\r\n",
        " {\"a\": \"é\"}{\"b\": [1]}\n",
        "{\"a\": \"é\"}\n---\n{b: [1]}",
    ] {
        assert_eq!(read(text.as_bytes()).unwrap(), expected, "{text}");
        let units = || "\u{feff}".encode_utf16().chain(text.trim_start_matches('\u{feff}').encode_utf16());
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_eq!(read(&units().flat_map(order).collect::<Vec<_>>()).unwrap(), expected, "{text}");
        }
    }
    assert_eq!(read(b"# only a comment\n").unwrap(), []);
}

#[test]
fn lists_give_their_items() {
    let text = "{kind: List, items: [{kind: A}, {kind: JobList, apiVersion: batch/v1, items: [{}]}]}\n---\n\
                {kind: List}\n---\n{kind: AllowList}";
    assert_eq!(
        read(text.as_bytes()).unwrap(),
        [
            (1, json!({"kind": "A"})),
            (1, json!({"kind": "Job", "apiVersion": "batch/v1"})),
            (3, json!({"kind": "AllowList"}))
        ]
    );
}

#[test]
fn scalars_read_as_kubectl_reads_them() {
    assert_eq!(
        yaml("v: [yes, No, on, n, ~, 0644, 0x1F, 1_000, 1e3, 2.0, 0.5, 1:30, 2026-01-01, 1E, 'yes', '1']")["v"],
        json!([
            true,
            false,
            true,
            false,
            null,
            420,
            31,
            1000,
            1000,
            2,
            0.5,
            "1:30",
            "2026-01-01",
            "1E",
            "yes",
            "1"
        ])
    );
    assert_eq!(yaml("a: &a {p: 1, q: 1}\nb: {<<: *a, q: 2, 3: x}")["b"], json!({"p": 1, "q": 2, "3": "x"}));
}

#[test]
fn errors_name_the_document_the_line_and_the_cause() {
    for (text, parts) in [
        ("a: 1\n---\nb:\n  c: 1\n  c: 2\n", ["document 2", "line 4", "duplicate key \"b.c\""]),
        ("a: 1\nb: 12e45678", ["document 1", "line 2", "`12e45678` is not a finite number"]),
        ("{\"a\": [{\"c\": 1,\n\"c\": 2}]}", ["document 1", "line 2", "duplicate key \"a[0].c\""]),
        ("a: 1\n---\nb: \"open\n", ["document 2", "line 3", "quote"]),
        ("{\"a\": 1}\n{\"b\":", ["document 2", "line 2", "EOF"]),
        ("a: 1\n---\n{kind: List, items: [{}, 5]}", ["document 2", "items[1]", "expected an object"]),
    ] {
        let message = refusal(text);
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
    assert!(refusal("a:\n  b: 1\n  b: 2\n").contains("a.b"));
    assert!(refusal(b"a: 1\nb: \xff").starts_with("line 2: the text is not UTF-8"));
    assert!(refusal(b"\xef\xbb\xbfa: 1\nb: \xff").starts_with("line 2: the text is not UTF-8"));
    assert!(refusal(b"\xff\xfea\0:\0 \x001\0\n\0b").starts_with("document 1"));
}

#[test]
fn nesting_is_limited() {
    for (open, close) in [("{\"a\":", "}"), ("a: ", "")] {
        let nested =
            |depth: usize| format!("{open}{}1{}{close}", "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert_eq!(read(nested(MAX_DEPTH).as_bytes()).unwrap().len(), 1);
        assert!(refusal(nested(MAX_DEPTH + 1)).contains("nesting"));
        assert!(refusal(nested(50_000)).starts_with("document 1"));
    }
}

#[test]
fn aliases_cannot_blow_a_small_file_up() {
    let bomb = |copies| format!("a: &a {}\nb: [{}]\n---\n", "x".repeat(20_000), vec!["*a"; copies].join(","));
    assert_eq!(read(bomb(500).as_bytes()).unwrap().len(), 1);
    assert!(refusal(bomb(5000)).starts_with("document 1"));
    assert!(refusal(bomb(500).repeat(3)).starts_with("document 2: aliases expand"));
}

#[test]
fn thousands_of_documents_are_read() {
    assert_eq!(read("kind: A\n---\n".repeat(3000).as_bytes()).unwrap().last().unwrap().0, 3000);
}

#[test]
fn written_yaml_reads_back_the_same() {
    let awkward = [
        "",
        "yes",
        "n",
        "null",
        "~",
        "1",
        "1e3",
        "0644",
        "1_0",
        "a: b",
        "# c",
        " a ",
        "a\nb\n",
        "---",
        "*a",
        "é\t\u{7}",
        "<<",
    ];
    let keyed: Value = awkward.iter().map(|text| (*text, *text)).collect();
    let values =
        [json!({"keyed": keyed, "others": [[], {}, null, 0.5, -1, true, u64::MAX]}), json!({"a": 1})];
    let back = read(to_yaml(&values).unwrap().as_bytes()).unwrap();
    assert_eq!(back.into_iter().map(|(_, value)| value).collect::<Vec<_>>(), values);
}

#[test]
fn merge_keys_work_but_may_not_double_again_and_again() {
    let doubling = |lines| {
        let merging =
            (1..lines).map(|it| format!("a{it}: &a{it} {{<<: [*a{0}, *a{0}], k{it}: 1}}\n", it - 1));
        "a0: &a0 {k: 1}\n".to_owned() + &merging.collect::<String>()
    };
    assert_eq!(read(doubling(4).as_bytes()).unwrap()[0].1["a3"]["k"], 1);
    assert!(refusal(doubling(14)).contains("merge"));
}
