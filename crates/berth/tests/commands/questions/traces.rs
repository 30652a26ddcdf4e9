//! Traces as people save them give the same jobs, or one line that names the cause.

use std::io::Write;

use berth_testbed::fixtures::With;
use expect_test::expect;
use serde_json::json;

use super::simulate::{jobs, shell};

const FIELDS: [&str; 3] = ["pods", "submit", "end"];

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let clean = "name,submit,runtime,pods,cpu\na,1769853600,5400,8,0.5\nb,1769853660,90,1,1\n";
    let dated = |first, second| clean.replace("1769853600", first).replace("1769853660", second);
    let texts = [
        clean.to_owned(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(',', "\t"),
        clean.replace(',', ";").replace("0.5", "0,5"),
        clean.replace(',', " , ").replace("5400", "1h30m").replace("90", "00:01:30"),
        format!("\u{feff}Jobs in January,,\n\n{clean},,,,\n# the end"),
        "\"Name\",\"SUBMIT\",\"Runtime\",Pods,CPU,\nb,1769853660,90,1,1\n\"a\",1769853600,5400,8.0,500m,"
            .to_owned(),
        dated("2026-01-31T11:00:00+01:00", "2026-01-31 10:01"),
        dated("31.01.2026 10:00:00", "1/31/2026 10:01 AM"),
        dated("2026/01/31 10:00", "31 Jan 2026 10:01:00 UTC"),
    ];
    let wide = [0xff, 0xfe].into_iter().chain(clean.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    let shell = shell(json!({}));
    for trace in texts.into_iter().map(String::into_bytes).chain([wide, gzipped(clean)]) {
        let expected = "a 8 1769853600 1769859000, b 1 1769853660 1769859090";
        assert_eq!(jobs(&shell, &trace, &FIELDS), expected, "{}", String::from_utf8_lossy(&trace));
    }
}

#[test]
fn the_standard_workload_format_is_read_by_its_fields() {
    let trace = "; Computer: \"odd\r\n\n\
        1 0 -1 50 9 -1 -1 2 30 -1 1\n\
        2 5 -1 10 3 -1 -1 -1 -1 -1 1\r\n\
        3 6 -1 -1 1 -1 -1 1 10 -1 5\n\
        4 7 -1 10 0 -1 -1 -1 10 -1 5";
    for trace in [trace.as_bytes().to_vec(), gzipped(trace)] {
        assert_eq!(jobs(&shell(json!({})), trace, &FIELDS), "1 2 0 30, 2 3 5 40");
    }
}

#[test]
fn a_bad_trace_gets_one_line() {
    let rows = [
        "1,2,3\r\n\r\n4,soon,1\r\n",
        "01/02/2026,5,1",
        "0,1:30,1",
        "0,\"1,500\",1",
        "0,3.600,1",
        "0,0.25,1",
        "0,5,1.5",
        "0,5,9999999999",
        "1e300,5,1",
        "0,5,1,teem",
        "0,5,1,,hihg",
        "0,5,1,,,1",
        "0",
        "0,\"5,1\n1,5,1",
        "0,0,1",
        "46083.33,5,1\n46084,5,1",
    ];
    let mut traces =
        rows.map(|row| format!("submit,runtime,pods,queue,priority\n{row}").into_bytes()).to_vec();
    let whole = gzipped(&"1 0 -1 50 9 -1 -1 2 30\n".repeat(9));
    traces.extend(
        [
            &b""[..],
            b"when,how long\n1,2",
            b"submit,runtime,Submit",
            b"name,submit,runtime\n#a,0,5",
            b"submit,runtime,flavor\n0,5,plian",
            b"submit,runtime,topology\n0,5,rack",
            b"JobID|State\n1|FAILED",
            b"JobID|Submit|Elapsed|AllocCPUS\n1|46083.33|00:01:00|1",
            b"1 0 -1 50 9",
            b"PK\x03\x04",
            &whole[..20],
        ]
        .map(Vec::from),
    );
    traces.push(gzipped(&format!("submit,runtime\n{}", "0".repeat(2 << 20))));
    let shell = shell(json!({}));
    let told: String = traces.iter().map(|trace| jobs(&shell, trace, &[])).collect();
    assert_eq!(told.matches("[failed]\n").count(), traces.len());
    expect![[r##"
        line 4: runtime: "soon" is not a duration such as 90, 1h30m or 01:30:00
        line 2: submit: "01/02/2026" may have the day or the month first; write year-month-day
        line 2: runtime: "1:30" may be hours or minutes; write hours:minutes:seconds
        line 2: runtime: "1,500" may have a decimal comma or a thousands mark; write it without the comma
        line 2: runtime: "3.600" may have a decimal point or a thousands mark; write it without the point
        runtime: values such as "0.25" may be days, hours or seconds; give each a unit, as in 6h or 0.25s
        line 2: pods: "1.5" is not a whole number
        line 2: pods: 9999999999 is over the limit of 2147483647
        line 2: submit: 1e300 is over the limit of 100000000000
        line 2: queue: queues.json has no LocalQueue "teem"; did you mean "team"?
        line 2: priority: queues.json has no WorkloadPriorityClass "hihg"; did you mean "high"?
        line 2: it has 6 cells, and the header has 5
        line 2: runtime: the row ends before it
        a quote is left open in the row after line 1
        it has no job that ran (1 skipped)
        submit: the values may be a spreadsheet's day numbers; save them as dates, or as whole seconds
        it is empty
        it is neither a table with the columns submit and runtime, nor the output of sacct -P, nor in the Standard Workload Format, nor a snapshot
        line 1: there are two columns named "submit"
        line 2: name: "#a" may be a job or a comment; take the # out of a name, or put a space after it
        line 2: flavor: queues.json has no ResourceFlavor "plian"; did you mean "plain"?
        line 2: topology: queues.json has no level "rack"
        it lacks a column; use sacct -P --format=JobID,User,Account,Partition,Submit,Elapsed,Timelimit,AllocTRES
        line 2: submit: "46083.33" may be a spreadsheet's day number; use the file as sacct wrote it
        line 1: it has 5 fields, and a job needs at least 9
        it is a zip file or a workbook; save the table as CSV
        cannot read it: incomplete deflate stream
        the row after line 1 is over the limit of 1 MiB; is a quote left open?
    "##]].assert_eq(&told.replace("[failed]\n", "").replace("error: standard input: ", ""));
}

#[test]
fn a_misspelt_column_is_warned_of() {
    let output = jobs(&shell(json!({})), "submit,runtime,limt\n0,1,1", &[]);
    assert!(
        output.starts_with("warning: standard input: column \"limt\" is ignored; did you mean \"limit\"?"),
        "{output}"
    );
}

#[test]
fn a_doubtful_cell_follows_the_rest_of_its_table() {
    let shell = shell(json!({}));
    for (trace, expected) in [
        ("name;submit;runtime;cpu\na;1.200;3.600;0,5", "a 1 1200 4800"),
        ("name,submit,runtime\na,0,3.600\nb,0,99.5", "a 1 0 4, b 1 0 100"),
        ("name,submit,runtime\na,1/2/1970,9\nb,1/13/1970,9", "a 1 86400 86409, b 1 1036800 1036809"),
        ("name,submit,runtime\na,2/1/1970,9\nb,13/1/1970,9", "a 1 86400 86409, b 1 1036800 1036809"),
        ("name,submit,runtime\n#101,0,9\n# b,0,9\n# the end", "#101 1 0 9"),
        ("name,submit,runtime,limit\na,0,1 days 00:00:01.5,Partition_Limit", "a 1 0 86402"),
    ] {
        assert_eq!(jobs(&shell, trace, &FIELDS), expected, "{trace}");
    }
}

#[test]
fn sacct_gives_a_job_for_each_allocation_and_a_pod_for_each_node() {
    let trace = "JobID|User|Submit|Elapsed|Timelimit|AllocTRES|\n\
        7|ada|1970-01-01T00:00:00|1-00:00:00|UNLIMITED|billing=4,cpu=4,node=2|\n\
        7.0||1970-01-01T00:00:00|1-00:00:00||cpu=4,node=2|\n\
        8_1|bo|1970-01-01T00:00:10|10:00|00:05:00|cpu=1,node=1|\n\
        9|bo|1970-01-01T00:00:20|00:00:00|00:05:00||\n";
    let (shell, fields) = (shell(json!({})), ["user", "pods", "start", "end"]);
    assert_eq!(jobs(&shell, trace, &fields), "7 \"ada\" 2 0 86400, 8_1 \"bo\" 1 86400 86700");
    let output = jobs(&shell, trace.replace("billing=4", "gres/gpu:a100=2"), &fields);
    assert!(
        output.starts_with("warning: standard input: gres/gpu is left out, since no queue has quota"),
        "{output}"
    );
}

#[test]
fn the_parts_of_a_preempted_job_are_one_job_with_or_without_its_summary() {
    let line = |(job, runtime, status)| format!("{job} 0 0 {runtime} 1 -1 -1 1 900 -1 {status} 5\n");
    let trace = [(1, 300, 1), (1, 100, 2), (1, 200, 3), (2, 10, 2), (2, 30, 4)].map(line).concat();
    assert_eq!(jobs(&shell(json!({})), trace, &["end", "user"]), "1 300 \"5\", 2 40 \"5\"");
}

#[test]
fn a_snapshot_replays_what_runs_has_timed_out_or_was_preempted_and_tells_what_it_leaves_out() {
    let condition = |kind, reason| json!({"type": kind, "status": "True", "reason": reason, "lastTransitionTime": "1970-01-01T00:10:00Z"});
    let workload = |name, fields| {
        let created = json!({"metadata": {"uid": name, "creationTimestamp": "1970-01-01T00:00:00Z"}});
        berth_testbed::fixtures::workload(name, "team", 1).with(created).with(fields)
    };
    let timed_out = [condition("Evicted", berth_api::keys::TIMED_OUT)];
    let objects = [
        json!({"apiVersion": "berth/v1", "kind": "Snapshot", "takenAt": "1970-01-01T00:15:00Z"}),
        workload(
            "a",
            json!({"status": {"conditions": [condition("Admitted", "")], "accumulatedPastExecutionTimeSeconds": 150}}),
        ),
        workload(
            "b",
            json!({"spec": {"active": false, "maximumExecutionTimeSeconds": 100}, "status": {"conditions": timed_out}}),
        ),
        workload("c", json!({"status": {"accumulatedPastExecutionTimeSeconds": 50}})),
        workload("d", json!({})),
    ];
    let shell = shell(json!({}));
    shell.save("trace.json", &objects);
    let output = shell.pipe(b"", "simulate -f queues.json --trace trace.json -o json 2>/dev/null");
    let answer: serde_json::Value = serde_json::from_str(&output).unwrap();
    let jobs = answer["jobs"].as_array().unwrap().iter().map(|it| json!([it["end"], it["hitLimit"]]));
    assert_eq!(json!(jobs.collect::<Vec<_>>()), json!([[300, false], [100, true], [50, false]]));
    assert_eq!(format!("{} {:.3}", answer["skipped"], answer["leftOut"]["cpu"].as_f64().unwrap()), "1 0.250");
}
