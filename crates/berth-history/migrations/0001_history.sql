-- Times are seconds since 1970, and days are counted from then. SQLite and PostgreSQL both take this text.

-- `record` is the job as `berth history -o json` gives it. The other columns serve to find it.
CREATE TABLE jobs (
    uid TEXT PRIMARY KEY,
    cluster TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    submitter TEXT NOT NULL,
    local_queue TEXT NOT NULL,
    cluster_queue TEXT NOT NULL,
    state TEXT NOT NULL,
    submitted BIGINT NOT NULL,
    -- The largest BIGINT while the job has not ended.
    ended BIGINT NOT NULL,
    -- How long it lived: 0 for up to an hour, 1 a day, 2 eight days, 3 sixty-four days, 4 for longer or still open.
    span BIGINT NOT NULL,
    record TEXT NOT NULL
);
-- Of two indexes that serve alike SQLite takes the later, so those that narrow a search most come last.
CREATE INDEX jobs_by_end ON jobs (ended);
CREATE INDEX jobs_by_span ON jobs (span, ended);
CREATE INDEX jobs_by_state ON jobs (state, ended);
CREATE INDEX jobs_by_local_queue ON jobs (local_queue, ended);
CREATE INDEX jobs_by_cluster_queue ON jobs (cluster_queue, ended);
CREATE INDEX jobs_by_namespace ON jobs (namespace, ended);
CREATE INDEX jobs_by_submitter ON jobs (submitter, ended);
CREATE INDEX jobs_by_name ON jobs (name, ended);

-- The sums of the runs that have ended.
CREATE TABLE daily_usage (
    day BIGINT NOT NULL,
    cluster TEXT NOT NULL,
    is_copy BIGINT NOT NULL,
    namespace TEXT NOT NULL,
    local_queue TEXT NOT NULL,
    cluster_queue TEXT NOT NULL,
    submitter TEXT NOT NULL,
    flavor TEXT NOT NULL,
    resource TEXT NOT NULL,
    is_priced BIGINT NOT NULL,
    hours DOUBLE PRECISION NOT NULL,
    lost_hours DOUBLE PRECISION NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, cluster, is_copy, namespace, local_queue, cluster_queue, submitter, flavor, resource, is_priced)
);

-- The waits until each job's first start, by the day of that start.
CREATE TABLE daily_waits (
    day BIGINT NOT NULL,
    cluster TEXT NOT NULL,
    is_copy BIGINT NOT NULL,
    namespace TEXT NOT NULL,
    cluster_queue TEXT NOT NULL,
    submitter TEXT NOT NULL,
    jobs BIGINT NOT NULL,
    seconds BIGINT NOT NULL,
    longest BIGINT NOT NULL,
    PRIMARY KEY (day, cluster, is_copy, namespace, cluster_queue, submitter)
);

CREATE TABLE progress (
    cluster TEXT PRIMARY KEY,
    complete_until BIGINT NOT NULL,
    has_ended_in_order BIGINT NOT NULL
);

CREATE TABLE gaps (
    cluster TEXT NOT NULL,
    began BIGINT NOT NULL,
    cause TEXT NOT NULL,
    ended BIGINT NOT NULL,
    PRIMARY KEY (cluster, began, cause)
);

CREATE TABLE charts (
    cluster TEXT PRIMARY KEY,
    charts TEXT NOT NULL
);
