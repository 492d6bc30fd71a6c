-- Times are Unix milliseconds, and 0 is none. SQLite keeps bytes as they are in a column of any type.

CREATE TABLE replicas (id TEXT PRIMARY KEY, seen BIGINT NOT NULL);

CREATE TABLE namespaces (name TEXT PRIMARY KEY, uid TEXT NOT NULL, pending BIGINT NOT NULL, bytes BIGINT NOT NULL);

-- The one queue: asynchronous calls, and with `run`, the steps and timers of runs.
-- A lane is NAMESPACE/TARGET.
CREATE TABLE calls (
    id TEXT PRIMARY KEY, run TEXT NOT NULL, namespace TEXT NOT NULL, lane TEXT NOT NULL, state TEXT NOT NULL,
    owner TEXT NOT NULL, due BIGINT NOT NULL, deadline BIGINT NOT NULL, attempts BIGINT NOT NULL, losses BIGINT NOT NULL,
    created BIGINT NOT NULL, finished BIGINT NOT NULL, expires BIGINT NOT NULL, size BIGINT NOT NULL,
    outcome TEXT NOT NULL, request TEXT NOT NULL, body BYTEA NOT NULL, response BYTEA NOT NULL
);
CREATE INDEX calls_queued ON calls (lane, due) WHERE state = 'queued';
CREATE INDEX calls_running ON calls (owner) WHERE state = 'running';
CREATE INDEX calls_listed ON calls (namespace, state, id) WHERE run = '';
CREATE INDEX calls_dead ON calls (id) WHERE state = 'failed';
CREATE INDEX calls_expiring ON calls (expires) WHERE expires > 0;

CREATE TABLE dedup_keys (
    lane TEXT NOT NULL, name TEXT NOT NULL, namespace TEXT NOT NULL, id TEXT NOT NULL, caller TEXT NOT NULL,
    expires BIGINT NOT NULL, size BIGINT NOT NULL, PRIMARY KEY (lane, name)
);
CREATE INDEX dedup_keys_expiring ON dedup_keys (expires);

-- `object` is 1 if a WorkflowRun shows it, and 2 if that is also deleted with it. `reported` is the
-- last event that the object shows.
CREATE TABLE runs (
    id TEXT PRIMARY KEY, namespace TEXT NOT NULL, name TEXT NOT NULL, workflow TEXT NOT NULL, object BIGINT NOT NULL,
    seq BIGINT NOT NULL, reported BIGINT NOT NULL, created BIGINT NOT NULL, finished BIGINT NOT NULL,
    expires BIGINT NOT NULL, size BIGINT NOT NULL, phase TEXT NOT NULL, progress TEXT NOT NULL
);
CREATE INDEX runs_listed ON runs (namespace, created);
CREATE INDEX runs_named ON runs (namespace, name);
CREATE INDEX runs_kept ON runs (namespace, workflow, finished) WHERE finished > 0;
CREATE INDEX runs_spare ON runs (namespace, created) WHERE phase = 'Succeeded' AND object = 0;
CREATE INDEX runs_expiring ON runs (expires) WHERE expires > 0;
CREATE INDEX runs_unreported ON runs (id) WHERE object > 0 AND reported <> seq;

CREATE TABLE plans (run TEXT PRIMARY KEY, spec TEXT NOT NULL);

-- Branch -1 is the run's own.
CREATE TABLE threads (
    run TEXT NOT NULL, branch BIGINT NOT NULL, stage TEXT NOT NULL, awaits TEXT NOT NULL, signal TEXT NOT NULL,
    place TEXT NOT NULL, document TEXT NOT NULL, PRIMARY KEY (run, branch)
);

CREATE TABLE events (run TEXT NOT NULL, seq BIGINT NOT NULL, event TEXT NOT NULL, PRIMARY KEY (run, seq));

-- Those that came before a state waited for them.
CREATE TABLE signals (
    run TEXT NOT NULL, seq BIGINT NOT NULL, name TEXT NOT NULL, payload TEXT NOT NULL, PRIMARY KEY (run, seq)
);

-- How many runs name a FunctionVersion, and whether its annotation says so.
CREATE TABLE pins (
    namespace TEXT NOT NULL, version TEXT NOT NULL, runs BIGINT NOT NULL, changed BIGINT NOT NULL,
    marked BIGINT NOT NULL, PRIMARY KEY (namespace, version)
);
