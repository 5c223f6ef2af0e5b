SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA aoe_bank;
CREATE SCHEMA aoe_queues;
CREATE SCHEMA aoe_service;
CREATE FUNCTION aoe_queues.enqueue_workflow(workflow_name text, queue_name text, positional_args json[] DEFAULT ARRAY[]::json[], named_args json DEFAULT '{}'::json, class_name text DEFAULT NULL::text, config_name text DEFAULT NULL::text, workflow_id text DEFAULT NULL::text, app_version text DEFAULT NULL::text, timeout_ms bigint DEFAULT NULL::bigint, deadline_epoch_ms bigint DEFAULT NULL::bigint, deduplication_id text DEFAULT NULL::text, priority integer DEFAULT NULL::integer, queue_partition_key text DEFAULT NULL::text, authenticated_user text DEFAULT NULL::text, authenticated_roles text DEFAULT NULL::text, delay_until_epoch_ms bigint DEFAULT NULL::bigint, application_name text DEFAULT NULL::text, object_name text DEFAULT NULL::text, object_id text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    v_workflow_id TEXT;
    v_serialized_inputs TEXT;
    v_owner_xid TEXT;
    v_recovery_attempts INT4 := 0;
    v_priority INT4;
    v_status TEXT;
BEGIN
    -- Validate required parameters
    IF workflow_name IS NULL OR workflow_name = '' THEN
        RAISE EXCEPTION 'Workflow name cannot be null or empty';
    END IF;
    IF queue_name IS NULL OR queue_name = '' THEN
        RAISE EXCEPTION 'Queue name cannot be null or empty';
    END IF;
    IF named_args IS NOT NULL AND jsonb_typeof(named_args::jsonb) != 'object' THEN
        RAISE EXCEPTION 'Named args must be a JSON object';
    END IF;
    IF workflow_id IS NOT NULL AND workflow_id = '' THEN
        RAISE EXCEPTION 'Workflow ID cannot be an empty string if provided.';
    END IF;
    IF delay_until_epoch_ms IS NOT NULL AND delay_until_epoch_ms < 0 THEN
        RAISE EXCEPTION 'delay_until_epoch_ms must be >= 0';
    END IF;
    IF (object_name IS NULL) != (object_id IS NULL) THEN
        RAISE EXCEPTION 'object_name and object_id must be given together';
    END IF;
    IF object_name = '' OR object_id = '' THEN
        RAISE EXCEPTION 'object_name and object_id cannot be empty strings';
    END IF;
    IF object_name IS NOT NULL AND (class_name IS NOT NULL OR config_name IS NOT NULL) THEN
        RAISE EXCEPTION 'object_name and object_id cannot be combined with class_name or config_name';
    END IF;
    v_workflow_id := COALESCE(workflow_id, gen_random_uuid()::TEXT);
    v_owner_xid := gen_random_uuid()::TEXT;
    v_priority := COALESCE(priority, 0);
    v_serialized_inputs := json_build_object(
        'positionalArgs', positional_args,
        'namedArgs', named_args
    )::TEXT;
    v_status := CASE WHEN delay_until_epoch_ms IS NULL THEN 'ENQUEUED' ELSE 'DELAYED' END;
    INSERT INTO "aoe_queues".workflow_status (
        workflow_uuid, status,
        name, class_name, config_name,
        queue_name, deduplication_id, priority, queue_partition_key,
        application_version,
        recovery_attempts,
        workflow_timeout_ms, workflow_deadline_epoch_ms,
        parent_workflow_id, owner_xid, serialization,
        authenticated_user, authenticated_roles,
        delay_until_epoch_ms, application_name,
        object_name, object_id
    ) VALUES (
        v_workflow_id, v_status,
        workflow_name, class_name, config_name,
        queue_name, deduplication_id, v_priority, queue_partition_key,
        app_version,
        v_recovery_attempts,
        timeout_ms, deadline_epoch_ms,
        NULL, v_owner_xid, 'portable_json',
        authenticated_user, authenticated_roles,
        delay_until_epoch_ms, application_name,
        object_name, object_id
    )
    ON CONFLICT (workflow_uuid)
    DO UPDATE SET
        updated_at = EXCLUDED.updated_at;
    INSERT INTO "aoe_queues".workflow_input (
        workflow_uuid, inputs
    ) VALUES (
        v_workflow_id, v_serialized_inputs
    )
    ON CONFLICT (workflow_uuid) DO NOTHING;
    RETURN v_workflow_id;
EXCEPTION
    WHEN unique_violation THEN
        RAISE EXCEPTION 'DBOS queue duplicated'
            USING DETAIL = format('Workflow %s with queue %s and deduplication ID %s already exists', v_workflow_id, queue_name, deduplication_id),
                ERRCODE = 'unique_violation';
END;
$$;
CREATE FUNCTION aoe_queues.send_message(destination_id text, message json, topic text DEFAULT NULL::text, message_id text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    v_topic TEXT := COALESCE(topic, '__null__topic__');
    v_message_id TEXT := COALESCE(message_id, gen_random_uuid()::TEXT);
BEGIN
    INSERT INTO "aoe_queues".notifications (
        destination_uuid, topic, message, message_uuid, serialization
    ) VALUES (
        destination_id, v_topic, message, v_message_id, 'portable_json'
    )
    ON CONFLICT (message_uuid) DO NOTHING;
    UPDATE "aoe_queues".workflow_status
    -- Status is tested in SET, not WHERE, so the planner cannot scan idx_workflow_status_suspended.
    SET delay_until_epoch_ms = CASE WHEN status = 'SUSPENDED' THEN 0 ELSE delay_until_epoch_ms END
    WHERE workflow_uuid = destination_id
        AND suspend_key = v_topic;
EXCEPTION
    WHEN foreign_key_violation THEN
        RAISE EXCEPTION 'DBOS non-existent workflow'
            USING DETAIL = format('Destination workflow %s does not exist', destination_id),
                ERRCODE = 'foreign_key_violation';
END;
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE aoe_bank.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE aoe_bank.records (
    kind text NOT NULL,
    target text NOT NULL,
    structure text NOT NULL,
    key text NOT NULL,
    workload text NOT NULL,
    schedule text NOT NULL,
    stamp text NOT NULL,
    cost_us double precision NOT NULL,
    default_us double precision NOT NULL,
    found_by text NOT NULL,
    checked boolean NOT NULL
);
CREATE TABLE aoe_queues.application_versions (
    version_id text NOT NULL,
    version_name text NOT NULL,
    version_timestamp bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    created_at bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    application_name text
);
CREATE TABLE aoe_queues.dbos_migrations (
    version bigint NOT NULL
);
CREATE TABLE aoe_queues.durable_object_state (
    application_name text NOT NULL,
    object_name text NOT NULL,
    object_id text NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    serialization text,
    updated_at bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * 1000.0))::bigint NOT NULL
);
CREATE TABLE aoe_queues.event_dispatch_kv (
    service_name text NOT NULL,
    workflow_fn_name text NOT NULL,
    key text NOT NULL,
    value text,
    update_seq numeric(38,0),
    update_time numeric(38,15)
);
CREATE TABLE aoe_queues.external_objects (
    object_key text NOT NULL,
    store_id text NOT NULL,
    workflow_uuid text NOT NULL,
    created_at bigint NOT NULL
);
CREATE TABLE aoe_queues.notifications (
    message_uuid text DEFAULT gen_random_uuid() NOT NULL,
    destination_uuid text NOT NULL,
    topic text,
    message text NOT NULL,
    created_at_epoch_ms bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    serialization text,
    consumed boolean DEFAULT false NOT NULL,
    consumed_by_function_id integer
);
CREATE TABLE aoe_queues.operation_outputs (
    workflow_uuid text NOT NULL,
    function_id integer NOT NULL,
    function_name text DEFAULT ''::text NOT NULL,
    output text,
    error text,
    child_workflow_id text,
    started_at_epoch_ms bigint,
    completed_at_epoch_ms bigint,
    serialization text,
    application_name text,
    retention_timestamp bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL
);
CREATE TABLE aoe_queues.queues (
    queue_id text DEFAULT (gen_random_uuid())::text NOT NULL,
    name text NOT NULL,
    concurrency integer,
    worker_concurrency integer,
    rate_limit_max integer,
    rate_limit_period_sec double precision,
    priority_enabled boolean DEFAULT false NOT NULL,
    partition_queue boolean DEFAULT false NOT NULL,
    polling_interval_sec double precision DEFAULT 1.0 NOT NULL,
    created_at bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    updated_at bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    application_name text,
    partition_concurrency integer,
    partition_worker_concurrency integer,
    partition_rate_limit_max integer,
    partition_rate_limit_period_sec double precision
);
CREATE TABLE aoe_queues.streams (
    workflow_uuid text NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    "offset" integer NOT NULL,
    function_id integer DEFAULT 0 NOT NULL,
    serialization text
);
CREATE TABLE aoe_queues.workflow_events (
    workflow_uuid text NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    serialization text
);
CREATE TABLE aoe_queues.workflow_events_history (
    workflow_uuid text NOT NULL,
    function_id integer NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    serialization text
);
CREATE TABLE aoe_queues.workflow_input (
    workflow_uuid text NOT NULL,
    inputs text,
    retention_timestamp bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * 1000.0))::bigint NOT NULL
);
CREATE TABLE aoe_queues.workflow_output (
    workflow_uuid text NOT NULL,
    output text,
    error text,
    retention_timestamp bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL
);
CREATE TABLE aoe_queues.workflow_schedules (
    schedule_id text NOT NULL,
    schedule_name text NOT NULL,
    workflow_name text NOT NULL,
    workflow_class_name text,
    schedule text NOT NULL,
    status text DEFAULT 'ACTIVE'::text NOT NULL,
    context text NOT NULL,
    last_fired_at text,
    automatic_backfill boolean DEFAULT false NOT NULL,
    cron_timezone text,
    queue_name text,
    application_name text,
    object_name text,
    object_id text,
    queue_partition_key text
);
CREATE TABLE aoe_queues.workflow_status (
    workflow_uuid text NOT NULL,
    status text,
    name text,
    authenticated_user text,
    assumed_role text,
    authenticated_roles text,
    request text,
    output text,
    error text,
    executor_id text,
    created_at bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * 1000.0))::bigint NOT NULL,
    updated_at bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * 1000.0))::bigint NOT NULL,
    application_version text,
    application_id text,
    class_name character varying(255) DEFAULT NULL::character varying,
    config_name character varying(255) DEFAULT NULL::character varying,
    recovery_attempts bigint DEFAULT 0,
    queue_name text,
    workflow_timeout_ms bigint,
    workflow_deadline_epoch_ms bigint,
    inputs text,
    started_at_epoch_ms bigint,
    deduplication_id text,
    priority integer DEFAULT 0 NOT NULL,
    queue_partition_key text,
    forked_from text,
    owner_xid text,
    parent_workflow_id text,
    serialization text,
    delay_until_epoch_ms bigint,
    was_forked_from boolean DEFAULT false NOT NULL,
    rate_limited boolean DEFAULT false NOT NULL,
    completed_at bigint,
    attributes jsonb,
    schedule_name text,
    debounce_deadline_epoch_ms bigint,
    is_debounced boolean DEFAULT false NOT NULL,
    application_name text,
    creator_xid text,
    suspend_key text,
    archive_pending boolean,
    result_waiter_ids text[],
    object_name text,
    object_id text
);
CREATE TABLE aoe_service.chunks (
    location text NOT NULL,
    member text NOT NULL,
    number integer NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE ONLY aoe_service.chunks ALTER COLUMN data SET STORAGE EXTERNAL;
CREATE TABLE aoe_service.files (
    id text NOT NULL,
    name text NOT NULL,
    size bigint NOT NULL,
    members text NOT NULL,
    location text NOT NULL,
    is_upload boolean NOT NULL,
    used_at double precision NOT NULL
);
CREATE TABLE aoe_service.format (
    version integer NOT NULL
);
CREATE TABLE aoe_service.jobs (
    number bigint NOT NULL,
    id text NOT NULL,
    kind text NOT NULL,
    model text,
    name text NOT NULL,
    options text NOT NULL,
    identity text NOT NULL,
    state text NOT NULL,
    turn integer NOT NULL,
    is_parked boolean NOT NULL,
    ready_at double precision,
    created_at double precision NOT NULL,
    started_at double precision,
    ended_at double precision,
    done integer NOT NULL,
    total integer NOT NULL,
    stage_at double precision,
    done_before_stage integer NOT NULL,
    error text,
    summary text,
    downloads text NOT NULL,
    result text,
    note text
);
CREATE SEQUENCE aoe_service.jobs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE aoe_service.jobs_number_seq OWNED BY aoe_service.jobs.number;
CREATE TABLE aoe_service.log (
    number bigint NOT NULL,
    job text,
    at double precision NOT NULL,
    text text NOT NULL
);
CREATE SEQUENCE aoe_service.log_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE aoe_service.log_number_seq OWNED BY aoe_service.log.number;
CREATE TABLE aoe_service.notes (
    job text NOT NULL,
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE aoe_service.strays (
    location text NOT NULL,
    remove_at double precision NOT NULL
);
CREATE TABLE aoe_service.submissions (
    idempotency_key text NOT NULL,
    request text NOT NULL,
    job text
);
CREATE TABLE aoe_service.tasks (
    job text NOT NULL,
    key text NOT NULL,
    about text NOT NULL,
    search text,
    rank integer NOT NULL,
    deadline double precision,
    outcome text,
    is_finished boolean NOT NULL
);
CREATE TABLE aoe_service.uses (
    job text NOT NULL,
    file text NOT NULL
);
CREATE TABLE aoe_service.workers (
    id text NOT NULL,
    processes integer NOT NULL,
    beats bigint NOT NULL
);
ALTER TABLE ONLY aoe_service.jobs ALTER COLUMN number SET DEFAULT nextval('aoe_service.jobs_number_seq'::regclass);
ALTER TABLE ONLY aoe_service.log ALTER COLUMN number SET DEFAULT nextval('aoe_service.log_number_seq'::regclass);
INSERT INTO aoe_bank.alembic_version VALUES ('0001');
INSERT INTO aoe_bank.records VALUES ('operator', 'Ascend310P3', 'b014b228472c184e2d7f6969', 'aaaaee411e530bec80f3e560', '{"inputs":[{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,2,14,14]},{"dtype":"float16","format":"FRACTAL_Z","place":"dram","shape":[2,2,3,3]},{"dtype":"float16","format":"ND","place":"dram","shape":[1,2,1,1]}],"output":{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,2,14,14]},"steps":[{"arguments":[0,1],"dtype":"float32","group_outputs":2,"packed":1,"primitive":"Conv","slides":[{"after":1,"before":1,"dilation":1,"size":3,"stride":1},{"after":1,"before":1,"dilation":1,"size":3,"stride":1}]},{"arguments":[3,2],"dtype":"float32","function":"add","primitive":"Map"}]}', '{"knobs":{"a_buffers":1,"b_buffers":1,"c_buffers":1,"hold_m":0,"hold_n":1,"k0":112,"ka":144,"kb":144,"l0_buffers":2,"m0":28,"n0":2,"n_outer":0,"split_2":7,"ub_buffers":1,"ub_columns":2},"version":1}', 'b485eb8591d627bfcb1c8fde', 3.5209036158055476, 3.5326660570617374, 'beam and climb', true);
INSERT INTO aoe_bank.records VALUES ('operator', 'Ascend310P3', 'b014b228472c184e2d7f6969', '81238c195ccadfaed568a516', '{"inputs":[{"dtype":"float32","format":"ND","place":"dram","shape":[1,2,14,14]}],"output":{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,2,14,14]},"steps":[{"arguments":[0],"dtype":"float16","function":"cast","primitive":"Map"}]}', '{"knobs":{"buffers":1,"split_2":3,"split_3":1,"tile_2":5,"tile_3":14},"version":1}', 'b485eb8591d627bfcb1c8fde', 3.289522883560929, 3.312859332966882, 'beam and climb', true);
INSERT INTO aoe_bank.records VALUES ('operator', 'Ascend310P3', 'b014b228472c184e2d7f6969', '1277325dc53a642ad9479e7d', '{"inputs":[{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,2,14,14]}],"output":{"dtype":"float32","format":"ND","place":"dram","shape":[1,2,14,14]},"steps":[{"arguments":[0],"dtype":"float32","function":"cast","primitive":"Map"}]}', '{"knobs":{"buffers":1,"split_2":2,"split_3":1,"tile_2":7,"tile_3":14},"version":1}', 'b485eb8591d627bfcb1c8fde', 3.2123340112938727, 3.2857096051466534, 'beam and climb', true);
INSERT INTO aoe_bank.records VALUES ('operator', 'Ascend310P3', 'b014b228472c184e2d7f6969', '3cf8b1be3a31db74c6cb7c86', '{"inputs":[{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,2,14,14]},{"dtype":"float16","format":"FRACTAL_Z","place":"dram","shape":[3,2,3,3]},{"dtype":"float16","format":"ND","place":"dram","shape":[1,3,1,1]}],"output":{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,3,14,14]},"steps":[{"arguments":[0,1],"dtype":"float32","group_outputs":3,"packed":1,"primitive":"Conv","slides":[{"after":1,"before":1,"dilation":1,"size":3,"stride":1},{"after":1,"before":1,"dilation":1,"size":3,"stride":1}]},{"arguments":[3,2],"dtype":"float32","function":"add","primitive":"Map"}]}', '{"knobs":{"a_buffers":1,"b_buffers":1,"c_buffers":1,"hold_m":0,"hold_n":1,"k0":112,"ka":144,"kb":144,"l0_buffers":2,"m0":28,"n0":3,"n_outer":0,"split_2":7,"ub_buffers":1,"ub_columns":3},"version":1}', 'b485eb8591d627bfcb1c8fde', 3.520903682484029, 3.53266612200701, 'beam and climb', true);
INSERT INTO aoe_bank.records VALUES ('operator', 'Ascend310P3', 'b014b228472c184e2d7f6969', '612fa50e1f6e701559bab604', '{"inputs":[{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,3,14,14]}],"output":{"dtype":"float32","format":"ND","place":"dram","shape":[1,3,14,14]},"steps":[{"arguments":[0],"dtype":"float32","function":"cast","primitive":"Map"}]}', '{"knobs":{"buffers":1,"split_2":2,"split_3":1,"tile_2":7,"tile_3":14},"version":1}', 'b485eb8591d627bfcb1c8fde', 3.221592316040734, 3.2911909539073623, 'beam and climb', true);
INSERT INTO aoe_bank.records VALUES ('operator', 'Ascend310P3', 'b014b228472c184e2d7f6969', 'fb8852cd6446e3b1547c170c', '{"inputs":[{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,4,14,14]}],"output":{"dtype":"float32","format":"ND","place":"dram","shape":[1,4,14,14]},"steps":[{"arguments":[0],"dtype":"float32","function":"cast","primitive":"Map"}]}', '{"knobs":{"buffers":1,"split_2":2,"split_3":1,"tile_2":7,"tile_3":14},"version":1}', 'b485eb8591d627bfcb1c8fde', 3.2308569833565484, 3.296680199499488, 'beam and climb', true);
INSERT INTO aoe_bank.records VALUES ('operator', 'Ascend310P3', 'b014b228472c184e2d7f6969', '6c45d37f6f116e42768efea8', '{"inputs":[{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,2,14,14]},{"dtype":"float16","format":"FRACTAL_Z","place":"dram","shape":[4,2,3,3]},{"dtype":"float16","format":"ND","place":"dram","shape":[1,4,1,1]}],"output":{"dtype":"float16","format":"NC1HWC0","place":"l2","shape":[1,4,14,14]},"steps":[{"arguments":[0,1],"dtype":"float32","group_outputs":4,"packed":1,"primitive":"Conv","slides":[{"after":1,"before":1,"dilation":1,"size":3,"stride":1},{"after":1,"before":1,"dilation":1,"size":3,"stride":1}]},{"arguments":[3,2],"dtype":"float32","function":"add","primitive":"Map"}]}', '{"knobs":{"a_buffers":1,"b_buffers":1,"c_buffers":1,"cell_order":0,"hold_m":0,"hold_n":1,"k0":112,"ka":144,"kb":144,"l0_buffers":2,"m0":28,"n0":4,"n_outer":0,"split_2":7,"ub_buffers":1,"ub_columns":4},"version":1}', 'b485eb8591d627bfcb1c8fde', 3.5209037491914192, 3.5326661869804403, 'optuna, 60 trials', true);
INSERT INTO aoe_queues.application_versions VALUES ('c3a58296-2602-4cbd-87d4-6e8797d666b8', '1', 1798869358487, 1798869358487, 'aoe');
INSERT INTO aoe_queues.dbos_migrations VALUES (142);
INSERT INTO aoe_queues.operation_outputs VALUES ('e288689053c5.1.6c45d37f6f116e42768efea8/0', 1, 'run', 'null', NULL, NULL, 1798869371128, 1798869371443, 'portable_json', 'aoe', 1798869371449);
INSERT INTO aoe_queues.operation_outputs VALUES ('e288689053c5.1.fb8852cd6446e3b1547c170c/0', 1, 'run', 'null', NULL, NULL, 1798869371603, 1798869371761, 'portable_json', 'aoe', 1798869371764);
INSERT INTO aoe_queues.operation_outputs VALUES ('e288689053c5.1.6c45d37f6f116e42768efea8/60', 1, 'run', 'null', NULL, NULL, 1798869372091, 1798869373571, 'portable_json', 'aoe', 1798869373584);
INSERT INTO aoe_queues.workflow_input VALUES ('e288689053c5.1.', '{"namedArgs":{},"positionalArgs":["e288689053c5.1."]}', 1798869367510);
INSERT INTO aoe_queues.workflow_input VALUES ('e288689053c5.1.6c45d37f6f116e42768efea8/0', '{"namedArgs":{},"positionalArgs":["e288689053c5.1.6c45d37f6f116e42768efea8/0"]}', 1798869371014);
INSERT INTO aoe_queues.workflow_input VALUES ('e288689053c5.1.fb8852cd6446e3b1547c170c/0', '{"namedArgs":{},"positionalArgs":["e288689053c5.1.fb8852cd6446e3b1547c170c/0"]}', 1798869371034);
INSERT INTO aoe_queues.workflow_input VALUES ('e288689053c5.1.6c45d37f6f116e42768efea8/60', '{"namedArgs":{},"positionalArgs":["e288689053c5.1.6c45d37f6f116e42768efea8/60"]}', 1798869372032);
INSERT INTO aoe_queues.workflow_input VALUES ('e288689053c5.1.81238c195ccadfaed568a516/60', '{"namedArgs":{},"positionalArgs":["e288689053c5.1.81238c195ccadfaed568a516/60"]}', 1798869372037);
INSERT INTO aoe_queues.workflow_input VALUES ('e288689053c5.1.fb8852cd6446e3b1547c170c/60', '{"namedArgs":{},"positionalArgs":["e288689053c5.1.fb8852cd6446e3b1547c170c/60"]}', 1798869372049);
INSERT INTO aoe_queues.workflow_output VALUES ('e288689053c5.1.6c45d37f6f116e42768efea8/0', 'null', NULL, 1798869371472);
INSERT INTO aoe_queues.workflow_output VALUES ('e288689053c5.1.fb8852cd6446e3b1547c170c/0', 'null', NULL, 1798869371770);
INSERT INTO aoe_queues.workflow_output VALUES ('e288689053c5.1.6c45d37f6f116e42768efea8/60', 'null', NULL, 1798869373613);
INSERT INTO aoe_queues.workflow_status VALUES ('e288689053c5.1.', 'PENDING', 'item', NULL, NULL, NULL, NULL, NULL, NULL, '98ccfab73280', 1798869367493, 1798869367578, '1', '', NULL, NULL, 1, 'turns', NULL, NULL, NULL, 1798869367578, NULL, 1, NULL, NULL, 'fad8548e-3908-4414-be50-bec6aade9c13', NULL, 'portable_json', NULL, false, false, NULL, 'null', NULL, NULL, false, 'aoe', '8ea18130-5827-42a5-bfc6-6df1a271646f', NULL, NULL, NULL, NULL, NULL);
INSERT INTO aoe_queues.workflow_status VALUES ('e288689053c5.1.6c45d37f6f116e42768efea8/0', 'SUCCESS', 'item', NULL, NULL, NULL, NULL, NULL, NULL, '98ccfab73280', 1798869371013, 1798869371472, '1', '', NULL, NULL, 1, 'searches', NULL, NULL, NULL, 1798869371059, NULL, 1, NULL, NULL, NULL, NULL, 'portable_json', NULL, false, false, 1798869371472, 'null', NULL, NULL, false, 'aoe', 'a82d0680-cec2-4a2e-9aa5-c0b79009fcda', NULL, NULL, NULL, NULL, NULL);
INSERT INTO aoe_queues.workflow_status VALUES ('e288689053c5.1.fb8852cd6446e3b1547c170c/0', 'SUCCESS', 'item', NULL, NULL, NULL, NULL, NULL, NULL, '98ccfab73280', 1798869371028, 1798869371770, '1', '', NULL, NULL, 1, 'searches', NULL, NULL, NULL, 1798869371537, NULL, 2, NULL, NULL, NULL, NULL, 'portable_json', NULL, false, false, 1798869371770, 'null', NULL, NULL, false, 'aoe', '0c9a7b92-c7ab-4d5c-90ea-6bc0bed6b08d', NULL, NULL, NULL, NULL, NULL);
INSERT INTO aoe_queues.workflow_status VALUES ('e288689053c5.1.fb8852cd6446e3b1547c170c/60', 'ENQUEUED', 'item', NULL, NULL, NULL, NULL, NULL, NULL, '98ccfab73280', 1798869372048, 1798869372048, '1', '', NULL, NULL, 0, 'searches', NULL, NULL, NULL, NULL, NULL, 5, NULL, NULL, NULL, NULL, 'portable_json', NULL, false, false, NULL, 'null', NULL, NULL, false, 'aoe', 'ceeec571-12b8-4c05-8fab-4f78f0dbc8a7', NULL, NULL, NULL, NULL, NULL);
INSERT INTO aoe_queues.workflow_status VALUES ('e288689053c5.1.6c45d37f6f116e42768efea8/60', 'SUCCESS', 'item', NULL, NULL, NULL, NULL, NULL, NULL, '98ccfab73280', 1798869372031, 1798869373613, '1', '', NULL, NULL, 1, 'searches', NULL, NULL, NULL, 1798869372057, NULL, 3, NULL, NULL, NULL, NULL, 'portable_json', NULL, false, false, 1798869373613, 'null', NULL, NULL, false, 'aoe', '2407510c-67f8-4951-89bd-2cef7833ec85', NULL, NULL, NULL, NULL, NULL);
INSERT INTO aoe_queues.workflow_status VALUES ('e288689053c5.1.81238c195ccadfaed568a516/60', 'PENDING', 'item', NULL, NULL, NULL, NULL, NULL, NULL, '98ccfab73280', 1798869372036, 1798869373729, '1', '', NULL, NULL, 1, 'searches', NULL, NULL, NULL, 1798869373729, NULL, 4, NULL, NULL, '6c7cdb57-5584-4e30-963e-1bd06354a0e3', NULL, 'portable_json', NULL, false, false, NULL, 'null', NULL, NULL, false, 'aoe', '0345e27c-9dad-437e-a974-26657dc95b8f', NULL, NULL, NULL, NULL, NULL);
INSERT INTO aoe_service.chunks VALUES ('ade7aaeb968fa84b548456f9ac23c68f', '519391acb7cdde8495f19b9ae64414c49b4072b4412e55ab716b05a9a3287b42', 0, '\x080a3ac2020a4f0a01780a09636f6e7374616e74300a09636f6e7374616e7431120474305f301a05636f6e76322204436f6e762a0c0a0567726f75701801a001022a110a04706164734001400140014001a001073a001204746573742aa801080208020803080310014209636f6e7374616e74304a9001e2c4f23ce413ffbc64921a3e7e8cca3ce74901be6c8cae3dbc5d9d3e2d96643e59da29bee4b598bed76e16be26971f3cb64a0cbfbd3a53bd225b96be49bd30bea35c03be11af98bd9ab3c63dbf9e7b3e212ff8bc7ae7a43e018d20be29aea93d8e0f5a3e9b86b53c487333be82775ebedef3dcbd9b95543d39ae73be1bf249bdbdb819bdbb89023e603d4f3d7e8bab3d2a19080210014209636f6e7374616e74314a0873e785bde65b54bc5a1b0a017812160a14080112100a0208010a0208020a02080e0a02080e62060a0474305f3042040a001011');
INSERT INTO aoe_service.chunks VALUES ('296f552785a2903cc0e9531d147aa03b', 'e3c1b8cb4da69d47b9332f0b8c34079442410a541f17a2235055faf99733ddc4', 0, '\x20130000000000007b225f5f6d657461646174615f5f223a7b22616f656d223a227b5c22626f64795c223a7b5c22636f6e7374616e74735c223a5b322c335d2c5c22696e707574735c223a5b5b5c22785c222c305d5d2c5c22696e746572666163655c223a7b5c22676561725c223a6e756c6c2c5c22696e6c6574735c223a7b7d2c5c226f75747075745f6474797065735c223a7b7d2c5c22736f757263655f7368617065735c223a7b7d7d2c5c226b6570745f746f5f7468655f656e645c223a5b5d2c5c226b65726e656c735c223a5b7b5c2274756e65645c223a747275652c5c2275735c223a332e3238393532323838333536303932392c5c22776f726b6c6f61645c223a7b5c22696e707574735c223a5b7b5c2264747970655c223a5c22666c6f617433325c222c5c22666f726d61745c223a5c224e445c222c5c22706c6163655c223a5c226472616d5c222c5c2273686170655c223a5b312c322c31342c31345d7d5d2c5c226f75747075745c223a7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224e4331485743305c222c5c22706c6163655c223a5c226c325c222c5c2273686170655c223a5b312c322c31342c31345d7d2c5c2273746570735c223a5b7b5c22617267756d656e74735c223a5b305d2c5c2264747970655c223a5c22666c6f617431365c222c5c2266756e6374696f6e5c223a5c22636173745c222c5c227072696d69746976655c223a5c224d61705c227d5d7d7d2c7b5c2274756e65645c223a747275652c5c2275735c223a332e353230393033363135383035353437362c5c22776f726b6c6f61645c223a7b5c22696e707574735c223a5b7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224e4331485743305c222c5c22706c6163655c223a5c226c325c222c5c2273686170655c223a5b312c322c31342c31345d7d2c7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224652414354414c5f5a5c222c5c22706c6163655c223a5c226472616d5c222c5c2273686170655c223a5b322c322c332c335d7d2c7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224e445c222c5c22706c6163655c223a5c226472616d5c222c5c2273686170655c223a5b312c322c312c315d7d5d2c5c226f75747075745c223a7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224e4331485743305c222c5c22706c6163655c223a5c226c325c222c5c2273686170655c223a5b312c322c31342c31345d7d2c5c2273746570735c223a5b7b5c22617267756d656e74735c223a5b302c315d2c5c2264747970655c223a5c22666c6f617433325c222c5c2267726f75705f6f7574707574735c223a322c5c227061636b65645c223a312c5c227072696d69746976655c223a5c22436f6e765c222c5c22736c696465735c223a5b7b5c2261667465725c223a312c5c226265666f72655c223a312c5c2264696c6174696f6e5c223a312c5c2273697a655c223a332c5c227374726964655c223a317d2c7b5c2261667465725c223a312c5c226265666f72655c223a312c5c2264696c6174696f6e5c223a312c5c2273697a655c223a332c5c227374726964655c223a317d5d7d2c7b5c22617267756d656e74735c223a5b332c325d2c5c2264747970655c223a5c22666c6f617433325c222c5c2266756e6374696f6e5c223a5c226164645c222c5c227072696d69746976655c223a5c224d61705c227d5d7d7d2c7b5c2274756e65645c223a747275652c5c2275735c223a332e323132333334303131323933383732372c5c22776f726b6c6f61645c223a7b5c22696e707574735c223a5b7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224e4331485743305c222c5c22706c6163655c223a5c226c325c222c5c2273686170655c223a5b312c322c31342c31345d7d5d2c5c226f75747075745c223a7b5c2264747970655c223a5c22666c6f617433325c222c5c22666f726d61745c223a5c224e445c222c5c22706c6163655c223a5c226472616d5c222c5c2273686170655c223a5b312c322c31342c31345d7d2c5c2273746570735c223a5b7b5c22617267756d656e74735c223a5b305d2c5c2264747970655c223a5c22666c6f617433325c222c5c2266756e6374696f6e5c223a5c22636173745c222c5c227072696d69746976655c223a5c224d61705c227d5d7d7d5d2c5c226f7574707574735c223a5b5b5c2274305f305c222c355d5d2c5c227265636970655c223a7b5c22616970705c223a5b5d2c5c22616c6c6f77735f637574735c223a747275652c5c226672616d65776f726b5c223a6e756c6c2c5c2268616c665f696e707574735c223a5b5d2c5c22686f73745c223a6e756c6c2c5c22696e7075745f666f726d61745c223a6e756c6c2c5c226f75745f6e6f6465735c223a5b5d2c5c226f75747075745f74797065735c223a7b7d2c5c22707265636973696f6e5c223a7b5c2262795f6f70657261746f725c223a5b5d2c5c226375727665735c223a5c22757375616c5c222c5c22637573746f6d5c223a5b5d2c5c226b6570745c223a7b5c226e616d65735c223a5b5d2c5c2274797065735c223a5b5d7d2c5c226d69786c6973745c223a5b5d2c5c226d6f64655c223a5c22666f7263655f667031365c227d2c5c22736d616c6c5f6368616e6e656c5c223a66616c73652c5c2273776974636865735c223a7b5c2267726170685c223a7b7d2c5c226b65726e656c735c223a7b7d7d7d2c5c22736d616c6c65725f67656172735c223a5b5d2c5c227374616d705c223a5c226234383565623835393164363237626663623163386664655c222c5c2273746570735c223a5b7b5c22696e707574735c223a5b305d2c5c226b65726e656c5c223a302c5c226f726967696e735c223a5b5b5c22785c222c5c225472616e73446174615c225d5d2c5c226f7574707574735c223a5b315d7d2c7b5c22696e707574735c223a5b312c322c335d2c5c226b65726e656c5c223a312c5c226f726967696e735c223a5b5b5c22636f6e76325c222c5c22436f6e765c225d5d2c5c226f7574707574735c223a5b345d7d2c7b5c22696e707574735c223a5b345d2c5c226b65726e656c5c223a322c5c226f726967696e735c223a5b5b5c2274305f305c222c5c225472616e73446174615c225d5d2c5c226f7574707574735c223a5b355d7d5d2c5c227461726765745c223a7b5c22636869705c223a7b5c2263616c6962726174696f6e5c223a7b5c226265666f72655c223a7b5c226472616d5f656666696369656e63795c223a302e37352c5c22696e666572656e63655f75735c223a37352e302c5c226c315f746f5f6c30615c223a3531322e302c5c226c61756e63685f75735c223a322e302c5c226c6f61645f6379636c65735c223a3131302e302c5c226d6d61645f6379636c65735c223a392e302c5c227175657565696e675c223a302e312c5c22766563746f725c223a3235362e307d2c5c22666967757265735c223a5c223732643534306237383834375c222c5c226d656469616e5f6572726f725c223a302e3135362c5c226d6f64656c735c223a32322c5c22726f77735c223a3135307d2c5c22636f7265735c223a7b5c22636f756e745c223a382c5c22666978706970655c223a66616c73652c5c22766563746f725f636f7265735f656163685c223a307d2c5c22666f726d61745c223a312c5c226c696e6b5c223a7b5c2267625f7065725f735c223a31322e302c5c2273746172745f75735c223a31302e307d2c5c226d656d6f72795c223a7b5c226472616d5f6769625c223a32342e302c5c226c30615f6b69625c223a36342e302c5c226c30625f6b69625c223a36342e302c5c226c30635f6b69625c223a3235362e302c5c226c315f6b69625c223a313032342e302c5c226c325f6d69625c223a31362e302c5c2275625f6b69625c223a3235362e307d2c5c226e616d655c223a5c22417363656e6433313050335c222c5c226f76657268656164735c223a7b5c22626172726965725f75735c223a302e352c5c22686f73745f6f70657261746f725f75735c223a32302e302c5c22696e666572656e63655f75735c223a34322e322c5c2269737375655f6379636c65735c223a342e302c5c226c61756e63685f7065725f636f72655f75735c223a302e30322c5c226c61756e63685f75735c223a322e39342c5c226c6f61645f6379636c65735c223a39392e362c5c226c6f6f6b75705f6379636c65735c223a32302e302c5c226d6d61645f6379636c65735c223a382e31362c5c227175657565696e675c223a302e303630332c5c2273746f72655f6379636c65735c223a37312e302c5c22756e666f6c645f6379636c65735c223a322e302c5c22766563746f725f6379636c65735c223a382e307d2c5c2272617465735c223a7b5c2262757273745f62797465735c223a3132382c5c22636c6f636b5f6d687a5c223a313036302e302c5c226472616d5f656666696369656e63795c223a302e39352c5c226472616d5f67625f7065725f735c223a3230342e382c5c22686f73745f67625f7065725f735c223a322e302c5c226c30635f647261696e5c223a3531322e302c5c226c315f746f5f6c30615c223a3330322e302c5c226c315f746f5f6c30625c223a3235362e302c5c226c6f61645c223a3131342e302c5c2273746f72655c223a3131342e302c5c22766563746f725c223a3136392e307d7d2c5c226b696e645c223a5c226e70755c227d2c5c2274656e736f72735c223a5b7b5c226e616d655c223a5c22785c222c5c2273747269705c223a6e756c6c2c5c22747970655c223a7b5c2264747970655c223a5c22666c6f617433325c222c5c22666f726d61745c223a5c224e445c222c5c22706c6163655c223a5c226472616d5c222c5c2273686170655c223a5b312c322c31342c31345d7d7d2c7b5c226e616d655c223a5c22785c222c5c2273747269705c223a6e756c6c2c5c22747970655c223a7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224e4331485743305c222c5c22706c6163655c223a5c226c325c222c5c2273686170655c223a5b312c322c31342c31345d7d7d2c7b5c226e616d655c223a5c22636f6e7374616e74305c222c5c2273747269705c223a6e756c6c2c5c22747970655c223a7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224652414354414c5f5a5c222c5c22706c6163655c223a5c226472616d5c222c5c2273686170655c223a5b322c322c332c335d7d7d2c7b5c226e616d655c223a5c225c222c5c2273747269705c223a6e756c6c2c5c22747970655c223a7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224e445c222c5c22706c6163655c223a5c226472616d5c222c5c2273686170655c223a5b312c322c312c315d7d7d2c7b5c226e616d655c223a5c2274305f305c222c5c2273747269705c223a6e756c6c2c5c22747970655c223a7b5c2264747970655c223a5c22666c6f617431365c222c5c22666f726d61745c223a5c224e4331485743305c222c5c22706c6163655c223a5c226c325c222c5c2273686170655c223a5b312c322c31342c31345d7d7d2c7b5c226e616d655c223a5c2274305f305c222c5c2273747269705c223a6e756c6c2c5c22747970655c223a7b5c2264747970655c223a5c22666c6f617433325c222c5c22666f726d61745c223a5c224e445c222c5c22706c6163655c223a5c226472616d5c222c5c2273686170655c223a5b312c322c31342c31345d7d7d5d2c5c22776569676874735c223a5b5c227765696768742e325c222c5c227765696768742e335c225d7d2c5c22636865636b73756d5c223a313630303133393238362c5c227363686564756c65735c223a5b7b5c22627566666572735c223a312c5c2273706c69745f325c223a332c5c2273706c69745f335c223a312c5c2274696c655f325c223a352c5c2274696c655f335c223a31347d2c7b5c22615f627566666572735c223a312c5c22625f627566666572735c223a312c5c22635f627566666572735c223a312c5c22686f6c645f6d5c223a302c5c22686f6c645f6e5c223a312c5c226b305c223a3131322c5c226b615c223a3134342c5c226b625c223a3134342c5c226c305f627566666572735c223a322c5c226d305c223a32382c5c226e305c223a322c5c226e5f6f757465725c223a302c5c2273706c69745f325c223a372c5c2275625f627566666572735c223a312c5c2275625f636f6c756d6e735c223a327d2c7b5c22627566666572735c223a312c5c2273706c69745f325c223a322c5c2273706c69745f335c223a312c5c2274696c655f325c223a372c5c2274696c655f335c223a31347d5d2c5c2276657273696f6e5c223a317d227d2c227765696768742e32223a7b226474797065223a22463136222c227368617065223a5b312c332c332c31362c31365d2c22646174615f6f666673657473223a5b302c343630385d7d2c227765696768742e33223a7b226474797065223a22463136222c227368617065223a5b312c322c312c315d2c22646174615f6f666673657473223a5b343630382c343631325d7d7d2020202020209627c6b400000000000000000000000000000000000000000000000000000000362ef4b20000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000f9a7b3b000000000000000000000000000000000000000000000000000000000dd33e8ae0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000d530fd2000000000000000000000000000000000000000000000000000000000c1a7a52a0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000542662b80000000000000000000000000000000000000000000000000000000027359db300000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000ab09aaa0000000000000000000000000000000000000000000000000000000004b150aa0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000742db3b4000000000000000000000000000000000000000000000000000000004d2dcea80000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000eb3486b100000000000000000000000000000000000000000000000000000000d0321430000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000025331bb000000000000000000000000000000000000000000000000000000000ac257a2a00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000004fb1c5ac000000000000000000000000000000000000000000000000000000009cb15c2d00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000002faca3a2');
INSERT INTO aoe_service.chunks VALUES ('7a1a2c7b9791f59edce8f47a465d71da', '047896a0194e25239d86917a2bba56cf3b03e332d799983c542ae8f30c8e1ac5', 0, '\x080a3a8e030a4f0a01780a09636f6e7374616e74300a09636f6e7374616e7431120474305f301a05636f6e76332204436f6e762a0c0a0567726f75701801a001022a110a04706164734001400140014001a001073a001204746573742af001080308020803080310014209636f6e7374616e74304ad801e2c4f23ce413ffbc64921a3e7e8cca3ce74901be6c8cae3dbc5d9d3e2d96643e59da29bee4b598bed76e16be26971f3cb64a0cbfbd3a53bd225b96be49bd30bea35c03be11af98bd9ab3c63dbf9e7b3e212ff8bc7ae7a43e018d20be29aea93d8e0f5a3e9b86b53c487333be82775ebedef3dcbd9b95543d39ae73be1bf249bdbdb819bdbb89023e603d4f3d7e8bab3db8ce1dbe7844fabc39383d3e033ab43e87f197be1cb3b63e6e6ba23e9e933c3eab507f3d498997bd0bf4af3e2890ec3ea66bd93ec6b49e3e9883ac3dc1d191be189b89ba3b721e3e2a1d080310014209636f6e7374616e74314a0c9fed03be8dd7213d7a12303d5a1b0a017812160a14080112100a0208010a0208020a02080e0a02080e62060a0474305f3042040a001011');
INSERT INTO aoe_service.chunks VALUES ('32910596058835fa2587ea9e6b49fb22', '16bcf711de02bc69230fe130085c3b54239b8cd75169f256821563daebe1900b', 0, '\x080a3ada030a4f0a01780a09636f6e7374616e74300a09636f6e7374616e7431120474305f301a05636f6e76342204436f6e762a0c0a0567726f75701801a001022a110a04706164734001400140014001a001073a001204746573742ab802080408020803080310014209636f6e7374616e74304aa002e2c4f23ce413ffbc64921a3e7e8cca3ce74901be6c8cae3dbc5d9d3e2d96643e59da29bee4b598bed76e16be26971f3cb64a0cbfbd3a53bd225b96be49bd30bea35c03be11af98bd9ab3c63dbf9e7b3e212ff8bc7ae7a43e018d20be29aea93d8e0f5a3e9b86b53c487333be82775ebedef3dcbd9b95543d39ae73be1bf249bdbdb819bdbb89023e603d4f3d7e8bab3db8ce1dbe7844fabc39383d3e033ab43e87f197be1cb3b63e6e6ba23e9e933c3eab507f3d498997bd0bf4af3e2890ec3ea66bd93ec6b49e3e9883ac3dc1d191be189b89ba3b721e3e997a9bbe8dbbbe3dc780cf3d0bff273e1ae68ebe3cb51fbeddacd2bdd22b8dbef9e7d13e9962efbdb5cc9e3da7a279bdc217bf3e30579f3e8ddd183e95f504bf34ec483c8f03253e2a21080410014209636f6e7374616e74314a10809ccd3d40187dbdef923a3e4e3607be5a1b0a017812160a14080112100a0208010a0208020a02080e0a02080e62060a0474305f3042040a001011');
INSERT INTO aoe_service.files VALUES ('519391acb7cdde8495f19b9ae64414c49b4072b4412e55ab716b05a9a3287b42', 'test', 333, '["519391acb7cdde8495f19b9ae64414c49b4072b4412e55ab716b05a9a3287b42"]', 'ade7aaeb968fa84b548456f9ac23c68f', true, 1798869360.7212093);
INSERT INTO aoe_service.files VALUES ('e3c1b8cb4da69d47b9332f0b8c34079442410a541f17a2235055faf99733ddc4', 'test.aoem', 9516, '["e3c1b8cb4da69d47b9332f0b8c34079442410a541f17a2235055faf99733ddc4"]', '296f552785a2903cc0e9531d147aa03b', false, 1798869363.725785);
INSERT INTO aoe_service.files VALUES ('047896a0194e25239d86917a2bba56cf3b03e332d799983c542ae8f30c8e1ac5', 'test', 409, '["047896a0194e25239d86917a2bba56cf3b03e332d799983c542ae8f30c8e1ac5"]', '7a1a2c7b9791f59edce8f47a465d71da', true, 1798869364.0421102);
INSERT INTO aoe_service.files VALUES ('16bcf711de02bc69230fe130085c3b54239b8cd75169f256821563daebe1900b', 'test', 485, '["16bcf711de02bc69230fe130085c3b54239b8cd75169f256821563daebe1900b"]', '32910596058835fa2587ea9e6b49fb22', true, 1798869367.3135767);
INSERT INTO aoe_service.format VALUES (1);
INSERT INTO aoe_service.jobs VALUES (1, '669a49cca274', 'tune', '519391acb7cdde8495f19b9ae64414c49b4072b4412e55ab716b05a9a3287b42', 'test', '{}', '42ee84bbab25a69ee7c6d05e7d838cdcd722ed7a3cb6199d8bcaf986e09e948b', 'succeeded', 1, false, NULL, 1798869360.7212093, 1798869361.0934622, 1798869363.7972288, 3, 3, 1798869362.0584228, 0, NULL, '{"target":"Ascend310P3","timing":"simulated","calibrated":true,"default_us":52.33123499517528,"tuned_us":52.22276051066035}', '{"model": ["e3c1b8cb4da69d47b9332f0b8c34079442410a541f17a2235055faf99733ddc4", "test.aoem"]}', '{"models": [{"model": "test", "target": "Ascend310P3", "timing": "simulated", "default_us": 52.33123499517528, "tuned_us": 52.22276051066035, "bound_us": 0.01568359375, "evaluations": 85, "tasks": {"total": 3, "run": 3, "reused": 0}, "operators": [{"name": "x", "type": "TransData", "default_us": 3.312859332966882, "tuned_us": 3.289522883560929, "source": "searched"}, {"name": "conv2", "type": "Conv", "default_us": 3.5326660570617374, "tuned_us": 3.5209036158055476, "source": "searched"}, {"name": "t0_0", "type": "TransData", "default_us": 3.2857096051466534, "tuned_us": 3.2123340112938727, "source": "searched"}], "groups": [], "left": [], "gears": [], "output": null, "calibrated": true, "failed_candidates": 0}]}', NULL);
INSERT INTO aoe_service.jobs VALUES (2, '8b3ff9887436', 'tune', '047896a0194e25239d86917a2bba56cf3b03e332d799983c542ae8f30c8e1ac5', 'test', '{"Fdeeper_opat": true}', '129830e7e80b048e0012d3d40710d0632c3921ab49b0184becfff930cfb49762', 'cancelled', 1, false, NULL, 1798869364.0421102, 1798869364.2278066, 1798869366.6230717, 2, 2, 1798869364.5796764, 0, NULL, NULL, '{}', NULL, NULL);
INSERT INTO aoe_service.jobs VALUES (3, 'e288689053c5', 'tune', '16bcf711de02bc69230fe130085c3b54239b8cd75169f256821563daebe1900b', 'test', '{"Fdeeper_opat": true}', '3c77db54f679d3ed1e8eec0d830b7482480daae55285fde398a5f3e2144273b5', 'running', 1, false, NULL, 1798869367.3135767, 1798869368.078559, NULL, 3, 5, 1798869371.9935544, 2, NULL, NULL, '{}', NULL, NULL);
INSERT INTO aoe_service.log VALUES (1, '669a49cca274', 1798869360.7802439, 'Accepted: tune test.');
INSERT INTO aoe_service.log VALUES (2, '669a49cca274', 1798869361.1080403, 'Worker 98ccfab73280 is reading the model.');
INSERT INTO aoe_service.log VALUES (3, '669a49cca274', 1798869362.2836075, 'Task aaaaee411e530bec80f3e560/0 began on worker 98ccfab73280: Conv+add 1x2x14x14, 2x2x3x3');
INSERT INTO aoe_service.log VALUES (4, '669a49cca274', 1798869362.4909778, 'Task aaaaee411e530bec80f3e560/0 finished.');
INSERT INTO aoe_service.log VALUES (5, '669a49cca274', 1798869362.646297, 'Task 81238c195ccadfaed568a516/0 began on worker 98ccfab73280: cast 1x2x14x14');
INSERT INTO aoe_service.log VALUES (6, '669a49cca274', 1798869362.7639313, 'Task 81238c195ccadfaed568a516/0 finished.');
INSERT INTO aoe_service.log VALUES (7, '669a49cca274', 1798869363.0019393, 'Task 1277325dc53a642ad9479e7d/0 began on worker 98ccfab73280: cast 1x2x14x14');
INSERT INTO aoe_service.log VALUES (8, '669a49cca274', 1798869363.0879211, 'Task 1277325dc53a642ad9479e7d/0 finished.');
INSERT INTO aoe_service.log VALUES (9, '669a49cca274', 1798869363.8516645, 'Succeeded.');
INSERT INTO aoe_service.log VALUES (10, '8b3ff9887436', 1798869364.054637, 'Accepted: tune test.');
INSERT INTO aoe_service.log VALUES (11, '8b3ff9887436', 1798869364.2324622, 'Worker 98ccfab73280 is reading the model.');
INSERT INTO aoe_service.log VALUES (12, '8b3ff9887436', 1798869365.6395872, 'Task 3cf8b1be3a31db74c6cb7c86/0 began on worker 98ccfab73280: Conv+add 1x2x14x14, 3x2x3x3');
INSERT INTO aoe_service.log VALUES (13, '8b3ff9887436', 1798869365.944072, 'Task 3cf8b1be3a31db74c6cb7c86/0 finished.');
INSERT INTO aoe_service.log VALUES (14, '8b3ff9887436', 1798869366.2596457, 'Task 612fa50e1f6e701559bab604/0 began on worker 98ccfab73280: cast 1x3x14x14');
INSERT INTO aoe_service.log VALUES (15, '8b3ff9887436', 1798869366.4085553, 'Task 612fa50e1f6e701559bab604/0 finished.');
INSERT INTO aoe_service.log VALUES (16, '8b3ff9887436', 1798869366.624487, 'Cancelled.');
INSERT INTO aoe_service.log VALUES (17, 'e288689053c5', 1798869367.356725, 'Accepted: tune test.');
INSERT INTO aoe_service.log VALUES (18, 'e288689053c5', 1798869368.0793157, 'Worker 98ccfab73280 is reading the model.');
INSERT INTO aoe_service.log VALUES (19, 'e288689053c5', 1798869371.135697, 'Task 6c45d37f6f116e42768efea8/0 began on worker 98ccfab73280: Conv+add 1x2x14x14, 4x2x3x3');
INSERT INTO aoe_service.log VALUES (20, 'e288689053c5', 1798869371.4316027, 'Task 6c45d37f6f116e42768efea8/0 finished.');
INSERT INTO aoe_service.log VALUES (21, 'e288689053c5', 1798869371.6208386, 'Task fb8852cd6446e3b1547c170c/0 began on worker 98ccfab73280: cast 1x4x14x14');
INSERT INTO aoe_service.log VALUES (22, 'e288689053c5', 1798869371.752816, 'Task fb8852cd6446e3b1547c170c/0 finished.');
INSERT INTO aoe_service.log VALUES (23, 'e288689053c5', 1798869372.0994575, 'Task 6c45d37f6f116e42768efea8/60 began on worker 98ccfab73280: Conv+add 1x2x14x14, 4x2x3x3');
INSERT INTO aoe_service.log VALUES (24, 'e288689053c5', 1798869373.5485635, 'Task 6c45d37f6f116e42768efea8/60 finished.');
INSERT INTO aoe_service.notes VALUES ('8b3ff9887436', 'deeper a80ccc52e209dc626b735ef9', '[[{"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [3, 2, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 3, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 3, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 3, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, [{"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 3, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 3}, {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 2, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 2}]], [{"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float16"}], "output": {"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, [{"buffers": 1, "split_2": 3, "split_3": 1, "tile_2": 5, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}]], [{"inputs": [{"shape": [1, 3, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 3, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, [{"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 3, "split_3": 1, "tile_2": 5, "tile_3": 14}]]]');
INSERT INTO aoe_service.notes VALUES ('e288689053c5', 'deeper 511ce4a9260b5ced674b9cd3', '[[{"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [4, 2, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 4, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 4, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 4, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, [{"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 4, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 4}, {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 3, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 3}, {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 2, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 2}]], [{"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float16"}], "output": {"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, [{"buffers": 1, "split_2": 3, "split_3": 1, "tile_2": 5, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}]], [{"inputs": [{"shape": [1, 4, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 4, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, [{"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 3, "split_3": 1, "tile_2": 5, "tile_3": 14}]]]');
INSERT INTO aoe_service.submissions VALUES ('77eaad3f7d9055fe38bd48b5205fb9b2369b6e9f434d5e2b1dc9a641f25e2cce', '42ee84bbab25a69ee7c6d05e7d838cdcd722ed7a3cb6199d8bcaf986e09e948b', '669a49cca274');
INSERT INTO aoe_service.submissions VALUES ('9c09c3dd8c6622b0aa29d884844aa1bdc0bfa9a22d5124ef13ee0614e0df462c', '129830e7e80b048e0012d3d40710d0632c3921ab49b0184becfff930cfb49762', '8b3ff9887436');
INSERT INTO aoe_service.submissions VALUES ('4dd54958c4ddb903fdc07143583f9df4a0dfdbd81a3ba96f3a6151d511d95973', '3c77db54f679d3ed1e8eec0d830b7482480daae55285fde398a5f3e2144273b5', 'e288689053c5');
INSERT INTO aoe_service.tasks VALUES ('8b3ff9887436', '3cf8b1be3a31db74c6cb7c86/0', 'Conv+add 1x2x14x14, 3x2x3x3', '{"workload": {"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [3, 2, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 3, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 3, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 3, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.95, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 302.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 169.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 42.2, "launch_us": 2.94, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 99.6, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 8.16, "vector_cycles": 8.0, "issue_cycles": 4.0, "queueing": 0.0603}, "link": {"gb_per_s": 12.0, "start_us": 10.0}, "calibration": {"rows": 150, "models": 22, "median_error": 0.156, "figures": "72d540b78847", "before": {"inference_us": 75.0, "launch_us": 2.0, "load_cycles": 110.0, "mmad_cycles": 9.0, "queueing": 0.1, "dram_efficiency": 0.75, "l1_to_l0a": 512.0, "vector": 256.0}}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}', 0, NULL, '{"schedule": {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 3, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 3}, "cost_us": 3.520903682484029, "default_us": 3.53266612200701, "evaluations": 23, "rejected": 0, "trials": 0, "failures": []}', true);
INSERT INTO aoe_service.tasks VALUES ('8b3ff9887436', '612fa50e1f6e701559bab604/0', 'cast 1x3x14x14', '{"workload": {"inputs": [{"shape": [1, 3, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 3, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.95, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 302.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 169.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 42.2, "launch_us": 2.94, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 99.6, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 8.16, "vector_cycles": 8.0, "issue_cycles": 4.0, "queueing": 0.0603}, "link": {"gb_per_s": 12.0, "start_us": 10.0}, "calibration": {"rows": 150, "models": 22, "median_error": 0.156, "figures": "72d540b78847", "before": {"inference_us": 75.0, "launch_us": 2.0, "load_cycles": 110.0, "mmad_cycles": 9.0, "queueing": 0.1, "dram_efficiency": 0.75, "l1_to_l0a": 512.0, "vector": 256.0}}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}', 1, NULL, '{"schedule": {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, "cost_us": 3.221592316040734, "default_us": 3.2911909539073623, "evaluations": 31, "rejected": 0, "trials": 0, "failures": []}', true);
INSERT INTO aoe_service.tasks VALUES ('e288689053c5', 'fb8852cd6446e3b1547c170c/0', 'cast 1x4x14x14', '{"workload": {"inputs": [{"shape": [1, 4, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 4, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.95, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 302.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 169.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 42.2, "launch_us": 2.94, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 99.6, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 8.16, "vector_cycles": 8.0, "issue_cycles": 4.0, "queueing": 0.0603}, "link": {"gb_per_s": 12.0, "start_us": 10.0}, "calibration": {"rows": 150, "models": 22, "median_error": 0.156, "figures": "72d540b78847", "before": {"inference_us": 75.0, "launch_us": 2.0, "load_cycles": 110.0, "mmad_cycles": 9.0, "queueing": 0.1, "dram_efficiency": 0.75, "l1_to_l0a": 512.0, "vector": 256.0}}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}', 1, NULL, '{"schedule": {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, "cost_us": 3.2308569833565484, "default_us": 3.296680199499488, "evaluations": 31, "rejected": 0, "trials": 0, "failures": []}', true);
INSERT INTO aoe_service.tasks VALUES ('e288689053c5', '81238c195ccadfaed568a516/60', 'cast 1x2x14x14', '{"workload": {"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float16"}], "output": {"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.95, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 302.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 169.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 42.2, "launch_us": 2.94, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 99.6, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 8.16, "vector_cycles": 8.0, "issue_cycles": 4.0, "queueing": 0.0603}, "link": {"gb_per_s": 12.0, "start_us": 10.0}, "calibration": {"rows": 150, "models": 22, "median_error": 0.156, "figures": "72d540b78847", "before": {"inference_us": 75.0, "launch_us": 2.0, "load_cycles": 110.0, "mmad_cycles": 9.0, "queueing": 0.1, "dram_efficiency": 0.75, "l1_to_l0a": 512.0, "vector": 256.0}}}}, "seeds": [{"buffers": 1, "split_2": 3, "split_3": 1, "tile_2": 5, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}], "deadline": Infinity, "trials": 60, "random_seed": 0}', 3, NULL, NULL, false);
INSERT INTO aoe_service.tasks VALUES ('e288689053c5', '6c45d37f6f116e42768efea8/60', 'Conv+add 1x2x14x14, 4x2x3x3', '{"workload": {"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [4, 2, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 4, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 4, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 4, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.95, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 302.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 169.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 42.2, "launch_us": 2.94, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 99.6, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 8.16, "vector_cycles": 8.0, "issue_cycles": 4.0, "queueing": 0.0603}, "link": {"gb_per_s": 12.0, "start_us": 10.0}, "calibration": {"rows": 150, "models": 22, "median_error": 0.156, "figures": "72d540b78847", "before": {"inference_us": 75.0, "launch_us": 2.0, "load_cycles": 110.0, "mmad_cycles": 9.0, "queueing": 0.1, "dram_efficiency": 0.75, "l1_to_l0a": 512.0, "vector": 256.0}}}}, "seeds": [{"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 4, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 4}, {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 3, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 3}, {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 2, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 2}], "deadline": Infinity, "trials": 60, "random_seed": 0}', 2, NULL, '{"schedule": {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "cell_order": 0, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 4, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 4}, "cost_us": 3.5209037491914192, "default_us": 3.5326661869804403, "evaluations": 62, "rejected": 0, "trials": 60, "failures": []}', true);
INSERT INTO aoe_service.tasks VALUES ('e288689053c5', '6c45d37f6f116e42768efea8/0', 'Conv+add 1x2x14x14, 4x2x3x3', '{"workload": {"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [4, 2, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 4, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 4, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 4, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.95, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 302.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 169.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 42.2, "launch_us": 2.94, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 99.6, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 8.16, "vector_cycles": 8.0, "issue_cycles": 4.0, "queueing": 0.0603}, "link": {"gb_per_s": 12.0, "start_us": 10.0}, "calibration": {"rows": 150, "models": 22, "median_error": 0.156, "figures": "72d540b78847", "before": {"inference_us": 75.0, "launch_us": 2.0, "load_cycles": 110.0, "mmad_cycles": 9.0, "queueing": 0.1, "dram_efficiency": 0.75, "l1_to_l0a": 512.0, "vector": 256.0}}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}', 0, NULL, '{"schedule": {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 112, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 28, "n0": 4, "n_outer": 0, "split_2": 7, "ub_buffers": 1, "ub_columns": 4}, "cost_us": 3.5209037491914192, "default_us": 3.5326661869804403, "evaluations": 23, "rejected": 0, "trials": 0, "failures": []}', true);
INSERT INTO aoe_service.tasks VALUES ('e288689053c5', 'fb8852cd6446e3b1547c170c/60', 'cast 1x4x14x14', '{"workload": {"inputs": [{"shape": [1, 4, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 4, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.95, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 302.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 169.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 42.2, "launch_us": 2.94, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 99.6, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 8.16, "vector_cycles": 8.0, "issue_cycles": 4.0, "queueing": 0.0603}, "link": {"gb_per_s": 12.0, "start_us": 10.0}, "calibration": {"rows": 150, "models": 22, "median_error": 0.156, "figures": "72d540b78847", "before": {"inference_us": 75.0, "launch_us": 2.0, "load_cycles": 110.0, "mmad_cycles": 9.0, "queueing": 0.1, "dram_efficiency": 0.75, "l1_to_l0a": 512.0, "vector": 256.0}}}}, "seeds": [{"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 3, "split_3": 1, "tile_2": 5, "tile_3": 14}], "deadline": Infinity, "trials": 60, "random_seed": 0}', 4, NULL, NULL, false);
INSERT INTO aoe_service.uses VALUES ('669a49cca274', 'e3c1b8cb4da69d47b9332f0b8c34079442410a541f17a2235055faf99733ddc4');
INSERT INTO aoe_service.uses VALUES ('8b3ff9887436', '047896a0194e25239d86917a2bba56cf3b03e332d799983c542ae8f30c8e1ac5');
INSERT INTO aoe_service.uses VALUES ('e288689053c5', '16bcf711de02bc69230fe130085c3b54239b8cd75169f256821563daebe1900b');
INSERT INTO aoe_service.workers VALUES ('98ccfab73280', 1, 26);
SELECT pg_catalog.setval('aoe_service.jobs_number_seq', 3, true);
SELECT pg_catalog.setval('aoe_service.log_number_seq', 24, true);
ALTER TABLE ONLY aoe_bank.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY aoe_bank.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (kind, target, structure, key);
ALTER TABLE ONLY aoe_queues.application_versions
    ADD CONSTRAINT application_versions_pkey PRIMARY KEY (version_id);
ALTER TABLE ONLY aoe_queues.application_versions
    ADD CONSTRAINT application_versions_version_name_key UNIQUE (version_name);
ALTER TABLE ONLY aoe_queues.dbos_migrations
    ADD CONSTRAINT dbos_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY aoe_queues.durable_object_state
    ADD CONSTRAINT durable_object_state_pkey PRIMARY KEY (application_name, object_name, object_id, key);
ALTER TABLE ONLY aoe_queues.event_dispatch_kv
    ADD CONSTRAINT event_dispatch_kv_pkey PRIMARY KEY (service_name, workflow_fn_name, key);
ALTER TABLE ONLY aoe_queues.external_objects
    ADD CONSTRAINT external_objects_pkey PRIMARY KEY (store_id, object_key);
ALTER TABLE ONLY aoe_queues.notifications
    ADD CONSTRAINT notifications_pkey PRIMARY KEY (message_uuid);
ALTER TABLE ONLY aoe_queues.operation_outputs
    ADD CONSTRAINT operation_outputs_pkey PRIMARY KEY (workflow_uuid, function_id);
ALTER TABLE ONLY aoe_queues.queues
    ADD CONSTRAINT queues_name_key UNIQUE (name);
ALTER TABLE ONLY aoe_queues.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (queue_id);
ALTER TABLE ONLY aoe_queues.streams
    ADD CONSTRAINT streams_pkey PRIMARY KEY (workflow_uuid, key, "offset");
ALTER TABLE ONLY aoe_queues.workflow_events_history
    ADD CONSTRAINT workflow_events_history_pkey PRIMARY KEY (workflow_uuid, function_id, key);
ALTER TABLE ONLY aoe_queues.workflow_events
    ADD CONSTRAINT workflow_events_pkey PRIMARY KEY (workflow_uuid, key);
ALTER TABLE ONLY aoe_queues.workflow_input
    ADD CONSTRAINT workflow_input_pkey PRIMARY KEY (workflow_uuid);
ALTER TABLE ONLY aoe_queues.workflow_output
    ADD CONSTRAINT workflow_output_pkey PRIMARY KEY (workflow_uuid);
ALTER TABLE ONLY aoe_queues.workflow_schedules
    ADD CONSTRAINT workflow_schedules_pkey PRIMARY KEY (schedule_id);
ALTER TABLE ONLY aoe_queues.workflow_schedules
    ADD CONSTRAINT workflow_schedules_schedule_name_key UNIQUE (schedule_name);
ALTER TABLE ONLY aoe_queues.workflow_status
    ADD CONSTRAINT workflow_status_pkey PRIMARY KEY (workflow_uuid);
ALTER TABLE ONLY aoe_service.chunks
    ADD CONSTRAINT chunks_pkey PRIMARY KEY (location, member, number);
ALTER TABLE ONLY aoe_service.files
    ADD CONSTRAINT files_pkey PRIMARY KEY (id);
ALTER TABLE ONLY aoe_service.jobs
    ADD CONSTRAINT jobs_id_key UNIQUE (id);
ALTER TABLE ONLY aoe_service.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY aoe_service.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (number);
ALTER TABLE ONLY aoe_service.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (job, key);
ALTER TABLE ONLY aoe_service.strays
    ADD CONSTRAINT strays_pkey PRIMARY KEY (location);
ALTER TABLE ONLY aoe_service.submissions
    ADD CONSTRAINT submissions_pkey PRIMARY KEY (idempotency_key);
ALTER TABLE ONLY aoe_service.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (job, key);
ALTER TABLE ONLY aoe_service.uses
    ADD CONSTRAINT uses_pkey PRIMARY KEY (job, file);
ALTER TABLE ONLY aoe_service.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
CREATE INDEX idx_application_versions_owner_timestamp ON aoe_queues.application_versions USING btree (application_name, version_timestamp DESC);
CREATE INDEX idx_application_versions_timestamp ON aoe_queues.application_versions USING btree (version_timestamp DESC);
CREATE INDEX idx_external_objects_store_created_at ON aoe_queues.external_objects USING btree (store_id, created_at);
CREATE INDEX idx_operation_outputs_completed_at_function_name_v2 ON aoe_queues.operation_outputs USING btree (completed_at_epoch_ms, function_name) INCLUDE (application_name);
CREATE INDEX idx_operation_outputs_retention ON aoe_queues.operation_outputs USING btree (retention_timestamp);
CREATE INDEX idx_workflow_input_retention ON aoe_queues.workflow_input USING btree (retention_timestamp);
CREATE INDEX idx_workflow_output_retention ON aoe_queues.workflow_output USING btree (retention_timestamp);
CREATE INDEX idx_workflow_status_archive_pending ON aoe_queues.workflow_status USING btree (application_name, completed_at, workflow_uuid) WHERE (archive_pending IS TRUE);
CREATE INDEX idx_workflow_status_attributes ON aoe_queues.workflow_status USING gin (attributes) WHERE (attributes IS NOT NULL);
CREATE INDEX idx_workflow_status_completed_at ON aoe_queues.workflow_status USING btree (completed_at) WHERE (completed_at IS NOT NULL);
CREATE INDEX idx_workflow_status_deadline_v2 ON aoe_queues.workflow_status USING btree (workflow_deadline_epoch_ms) WHERE ((status = ANY (ARRAY['ENQUEUED'::text, 'PENDING'::text, 'DELAYED'::text, 'SUSPENDED'::text])) AND (workflow_deadline_epoch_ms IS NOT NULL));
CREATE INDEX idx_workflow_status_delayed ON aoe_queues.workflow_status USING btree (delay_until_epoch_ms) WHERE (status = 'DELAYED'::text);
CREATE INDEX idx_workflow_status_failed ON aoe_queues.workflow_status USING btree (status, created_at) WHERE (status = ANY (ARRAY['ERROR'::text, 'CANCELLED'::text, 'MAX_RECOVERY_ATTEMPTS_EXCEEDED'::text]));
CREATE INDEX idx_workflow_status_forked_from ON aoe_queues.workflow_status USING btree (forked_from) WHERE (forked_from IS NOT NULL);
CREATE INDEX idx_workflow_status_in_flight_v2 ON aoe_queues.workflow_status USING btree (queue_name, status, priority, created_at) INCLUDE (application_name) WHERE (status = ANY (ARRAY['ENQUEUED'::text, 'PENDING'::text]));
CREATE INDEX idx_workflow_status_object ON aoe_queues.workflow_status USING btree (object_name, created_at) INCLUDE (application_name) WHERE (object_name IS NOT NULL);
CREATE INDEX idx_workflow_status_object_id ON aoe_queues.workflow_status USING btree (object_id, created_at) INCLUDE (application_name) WHERE (object_id IS NOT NULL);
CREATE INDEX idx_workflow_status_parent_workflow_id ON aoe_queues.workflow_status USING btree (parent_workflow_id) WHERE (parent_workflow_id IS NOT NULL);
CREATE INDEX idx_workflow_status_partition_dequeue_v3 ON aoe_queues.workflow_status USING btree (queue_name, status, queue_partition_key, priority, created_at, workflow_uuid) INCLUDE (application_name) WHERE ((status = ANY (ARRAY['ENQUEUED'::text, 'PENDING'::text])) AND (queue_partition_key IS NOT NULL));
CREATE INDEX idx_workflow_status_pending ON aoe_queues.workflow_status USING btree (created_at) WHERE (status = 'PENDING'::text);
CREATE INDEX idx_workflow_status_rate_limited ON aoe_queues.workflow_status USING btree (queue_name, started_at_epoch_ms) WHERE (rate_limited = true);
CREATE INDEX idx_workflow_status_schedule_name ON aoe_queues.workflow_status USING btree (schedule_name) WHERE (schedule_name IS NOT NULL);
CREATE INDEX idx_workflow_status_started_at ON aoe_queues.workflow_status USING btree (started_at_epoch_ms) WHERE (started_at_epoch_ms IS NOT NULL);
CREATE INDEX idx_workflow_status_suspended ON aoe_queues.workflow_status USING btree (delay_until_epoch_ms) WHERE (status = 'SUSPENDED'::text);
CREATE INDEX idx_workflow_topic ON aoe_queues.notifications USING btree (destination_uuid, topic);
CREATE UNIQUE INDEX uq_application_versions_owner_version ON aoe_queues.application_versions USING btree (application_name, version_name) WHERE (application_name IS NOT NULL);
CREATE UNIQUE INDEX uq_application_versions_unclaimed_version ON aoe_queues.application_versions USING btree (version_name) WHERE (application_name IS NULL);
CREATE UNIQUE INDEX uq_workflow_status_dedup_id ON aoe_queues.workflow_status USING btree (queue_name, deduplication_id) WHERE (deduplication_id IS NOT NULL);
CREATE INDEX workflow_status_created_at_index ON aoe_queues.workflow_status USING btree (created_at);
CREATE INDEX ix_jobs_identity ON aoe_service.jobs USING btree (identity);
CREATE INDEX ix_jobs_state ON aoe_service.jobs USING btree (state);
CREATE INDEX ix_log_job ON aoe_service.log USING btree (job);
CREATE INDEX ix_submissions_job ON aoe_service.submissions USING btree (job);
CREATE INDEX ix_uses_file ON aoe_service.uses USING btree (file);
ALTER TABLE ONLY aoe_queues.notifications
    ADD CONSTRAINT notifications_destination_uuid_fkey FOREIGN KEY (destination_uuid) REFERENCES aoe_queues.workflow_status(workflow_uuid) ON UPDATE CASCADE ON DELETE CASCADE;
ALTER TABLE ONLY aoe_queues.streams
    ADD CONSTRAINT streams_workflow_uuid_fkey FOREIGN KEY (workflow_uuid) REFERENCES aoe_queues.workflow_status(workflow_uuid) ON UPDATE CASCADE ON DELETE CASCADE;
ALTER TABLE ONLY aoe_queues.workflow_events_history
    ADD CONSTRAINT workflow_events_history_workflow_uuid_fkey FOREIGN KEY (workflow_uuid) REFERENCES aoe_queues.workflow_status(workflow_uuid) ON UPDATE CASCADE ON DELETE CASCADE;
ALTER TABLE ONLY aoe_queues.workflow_events
    ADD CONSTRAINT workflow_events_workflow_uuid_fkey FOREIGN KEY (workflow_uuid) REFERENCES aoe_queues.workflow_status(workflow_uuid) ON UPDATE CASCADE ON DELETE CASCADE;
ALTER TABLE ONLY aoe_service.log
    ADD CONSTRAINT log_job_fkey FOREIGN KEY (job) REFERENCES aoe_service.jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY aoe_service.notes
    ADD CONSTRAINT notes_job_fkey FOREIGN KEY (job) REFERENCES aoe_service.jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY aoe_service.submissions
    ADD CONSTRAINT submissions_job_fkey FOREIGN KEY (job) REFERENCES aoe_service.jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY aoe_service.tasks
    ADD CONSTRAINT tasks_job_fkey FOREIGN KEY (job) REFERENCES aoe_service.jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY aoe_service.uses
    ADD CONSTRAINT uses_file_fkey FOREIGN KEY (file) REFERENCES aoe_service.files(id);
ALTER TABLE ONLY aoe_service.uses
    ADD CONSTRAINT uses_job_fkey FOREIGN KEY (job) REFERENCES aoe_service.jobs(id) ON DELETE CASCADE;
