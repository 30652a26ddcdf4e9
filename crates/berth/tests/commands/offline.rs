//! Files, bad input, and a cluster that is not there.

use expect_test::expect_file;

use crate::Shell;

#[tokio::test]
async fn lint_names_each_mistake_in_files() {
    let mut shell = Shell::without_cluster();
    shell.write("mistakes.yaml", include_str!("mistakes.yaml"));
    shell.write("good.yaml", include_str!("../../../../examples/quickstart/queues.yaml"));
    shell.run(r#"
        berth lint -f good.yaml
        berth lint -f mistakes.yaml
        berth lint -f mistakes.yaml -o json --allow annotation,missing-reference,misspelt-cohort,no-local-queue,no-namespace,no-nodes,unknown-field
        sed 's/nominalQuota: 64/nominalQuota: lots/' good.yaml | berth lint -f -
        echo '# nothing' | berth lint -f -
        berth top -f mistakes.yaml
    "#).await;
    shell.check(expect_file!["transcripts/lint-files.txt"]);
}

#[tokio::test]
async fn the_alpha_kinds_are_linted_and_explained() {
    let mut shell = Shell::without_cluster();
    shell.write("alpha.yaml", include_str!("alpha.yaml"));
    shell.run("berth lint -f alpha.yaml\nberth explain job/large -n default --snapshot alpha.yaml --now 2026-01-01T00:00:00Z").await;
    shell.check(expect_file!["transcripts/alpha.txt"]);
}

#[tokio::test]
async fn manifests_are_made_without_a_cluster() {
    let mut shell = Shell::without_cluster();
    shell.write("names.tmpl", "\u{feff}{.kind}/{.metadata.name}");
    shell.run(r#"
        berth create cq a --dry-run=client -o yaml --namespace-selector team=a --reclaim-within-cohort Any --nominal-quota 'cpus:cpu=1,gpus:nvidia.com/gpu=2' --borrowing-limit cpus:cpu=3
        berth create rf a --dry-run=client -o kyaml --node-labels on=1 --tolerations a=b:NoSchedule,c
        berth create rf a --dry-run=client -o json
        berth create rf a --dry-run=client -o jsonpath-as-json='{.metadata.name}'
        berth create rf a --dry-run=client -o jsonpath-file=names.tmpl
        berth create rf a --dry-run=client --template '{{.kind}}'
    "#).await;
    shell.check(expect_file!["transcripts/manifests.txt"]);
}

#[tokio::test]
async fn bad_input_gets_one_line_that_names_the_cause() {
    let mut shell = Shell::without_cluster();
    shell.write("broken", "users:\n- name: a\n  user: {token: hunter2}}\n");
    shell.run(r#"
        berth list cq
        berth top --kubeconfig absent
        berth lint --kubeconfig broken
        berth create cq a --nominal-quota a:cpu=lots 2>&1 | head -1
        berth create cq a --nominal-quota 'a:cpu=1,a:cpu=2'
        berth create cq a --nominal-quota 'a:cpu=1;memory=1,b:cpu=2'
        berth create rf a --node-taints a=b 2>&1 | head -1
        berth create rf a --node-taints a:NoSchedule,a=b:NoSchedule
        berth create rf a -o xml
        berth create rf a -o jsonpath='{.a'
        berth create rf a -o go-template='{{if}}'
        berth create rf a --dry-run=client -o jsonpath='{.a}' --allow-missing-template-keys=false
        berth import --queuelabel a --queuemapping b=c
        echo '- {mach: {}, toLocalQueue: a}' | berth import -n a --queuemapping-file -
        echo '- {match: {labels: {a: b}}}' | berth import -n a --queuemapping-file -
        echo '- {match: {labels: {a: b.}}, skip: true}' | berth import -n a --queuemapping-file -
        : > failed.json; berth top -f failed.json; berth plan -f failed.json
        echo 'toLocalQueue: a' | berth import -n a --queuemapping-file -
        printf '{"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Cohort", "metadata": {"name": "\\u001b[2J\\t"}}' | berth top -f -
    "#).await;
    shell.check(expect_file!["transcripts/bad-input.txt"]);
}

#[tokio::test]
async fn a_server_that_never_answers_is_given_up_on() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let line =
        format!("berth list cq --server http://{} --request-timeout 200ms", silent.local_addr().unwrap());
    assert_eq!(
        Shell::without_cluster().output(&line).await,
        "error: cannot reach the API server: no answer: timed out after 200ms\n[exit status: 1]\n"
    );
}

#[tokio::test]
async fn a_broken_kubeconfig_is_never_quoted() {
    let shell = Shell::without_cluster();
    shell.write("kubeconfig", "users:\n- name: a\n  user:\n    token: hunter2\n   oops: [\n");
    for line in ["berth", "berth list cq"] {
        let output = shell.output(line).await;
        assert!(output.contains("it is not a kubeconfig") && !output.contains("hunter2"), "{output}");
    }
}
