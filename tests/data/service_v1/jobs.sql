BEGIN TRANSACTION;
CREATE TABLE chunks (
	location TEXT NOT NULL, 
	member TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (location, member, number)
);
CREATE TABLE files (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	size BIGINT NOT NULL, 
	members TEXT NOT NULL, 
	location TEXT NOT NULL, 
	is_upload BOOLEAN NOT NULL, 
	used_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "files" VALUES('c1e207797fe9ecdc70003c3618d49428828320782cafd1be45a29a224807471d','test',73,'["c1e207797fe9ecdc70003c3618d49428828320782cafd1be45a29a224807471d"]','408c7db9e505bef661d57bb8d36a7974',1,1.79820184359007644654e+09);
INSERT INTO "files" VALUES('840b6abf996a2f16d593f9d885a2b25a6390dc67f281d8da821252ef0836d306','test.aoem',2240,'["840b6abf996a2f16d593f9d885a2b25a6390dc67f281d8da821252ef0836d306"]','da7fe829418bafc13a902a12b5493e5f',0,1.79820184402426719661e+09);
INSERT INTO "files" VALUES('25082a456013fa7311c599f07bcb84888373237632720c7fa0cfbebfbc2baeec','test',1660,'["25082a456013fa7311c599f07bcb84888373237632720c7fa0cfbebfbc2baeec"]','955ee634dc5ff00d76dd4c9d978cdc5b',1,1.79820184416625499729e+09);
INSERT INTO "files" VALUES('849a2abc7edf307fe9afc979da5cd5675f4644899f005afaeb642e2559f23a69','test',561,'["849a2abc7edf307fe9afc979da5cd5675f4644899f005afaeb642e2559f23a69"]','6433c20c025870a7778ce0e9c823934e',1,1.79820184461421918873e+09);
CREATE TABLE format (
	version INTEGER NOT NULL
);
INSERT INTO "format" VALUES(1);
CREATE TABLE jobs (
	number INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	model TEXT, 
	name TEXT NOT NULL, 
	options TEXT NOT NULL, 
	identity TEXT NOT NULL, 
	state TEXT NOT NULL, 
	turn INTEGER NOT NULL, 
	is_parked BOOLEAN NOT NULL, 
	ready_at DOUBLE, 
	created_at DOUBLE NOT NULL, 
	started_at DOUBLE, 
	ended_at DOUBLE, 
	done INTEGER NOT NULL, 
	total INTEGER NOT NULL, 
	stage_at DOUBLE, 
	done_before_stage INTEGER NOT NULL, 
	error TEXT, 
	summary TEXT, 
	downloads TEXT NOT NULL, 
	result TEXT, 
	note TEXT, 
	UNIQUE (id)
);
INSERT INTO "jobs" VALUES(1,'3d4e93734288','tune','c1e207797fe9ecdc70003c3618d49428828320782cafd1be45a29a224807471d','test','{}','2e447a837cbda283005b50f8d80eeec94d3ef97e70842182a64af8650aa936ec','succeeded',1,0,NULL,1.79820184359007644654e+09,1.79820184369608235359e+09,1.79820184403610634805e+09,1,1,1.79820184384703111645e+09,0,NULL,'{"target":"Ascend310P3","timing":"simulated","default_us":77.21999586229725,"tuned_us":77.21999586229725}','{"model": ["840b6abf996a2f16d593f9d885a2b25a6390dc67f281d8da821252ef0836d306", "test.aoem"]}','{"models": [{"model": "test", "target": "Ascend310P3", "timing": "simulated", "default_us": 77.21999586229725, "tuned_us": 77.21999586229725, "bound_us": 0.000625, "evaluations": 4, "tasks": {"total": 1, "run": 1, "reused": 0}, "operators": [{"name": "relu0", "type": "Relu", "default_us": 2.2199958622972527, "tuned_us": 2.2199958622972527, "source": "searched"}], "groups": [], "left": [], "gears": [], "output": null}]}',NULL);
INSERT INTO "jobs" VALUES(2,'4f049cebac2d','tune','25082a456013fa7311c599f07bcb84888373237632720c7fa0cfbebfbc2baeec','test','{"Fop_format": true}','6ffff518b7acd106d2cee430a7a1b486d0b416622f28a8dffdaa433ce4358c49','cancelled',1,0,NULL,1.79820184416625499729e+09,1.79820184419704651827e+09,1.79820184455985116961e+09,3,5,1.79820184423634243011e+09,0,NULL,NULL,'{}',NULL,NULL);
INSERT INTO "jobs" VALUES(3,'ad0c65273d3c','tune','849a2abc7edf307fe9afc979da5cd5675f4644899f005afaeb642e2559f23a69','test','{"soc_version": "Ascend310", "Fdeeper_opat": true}','72b1f5319b3c6a0d2df8f0ea30439f5e3288df2176f68d676c0849db99d30bbc','running',1,0,NULL,1.79820184461421918873e+09,1.79820184464025521276e+09,NULL,4,6,1.79820184499995207785e+09,3,NULL,NULL,'{}',NULL,NULL);
CREATE TABLE log (
	number INTEGER NOT NULL, 
	job TEXT, 
	at DOUBLE NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (number), 
	FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "log" VALUES(1,'3d4e93734288',1.79820184359420442588e+09,'Accepted: tune test.');
INSERT INTO "log" VALUES(2,'3d4e93734288',1.79820184369735455512e+09,'Worker 35db9faabcdb is reading the model.');
INSERT INTO "log" VALUES(3,'3d4e93734288',1.7982018439051172733e+09,'Task 328d6a99e97b4ed5b9bf11b9/0 began on worker 35db9faabcdb: relu 1x16');
INSERT INTO "log" VALUES(4,'3d4e93734288',1.79820184392216730114e+09,'Task 328d6a99e97b4ed5b9bf11b9/0 finished.');
INSERT INTO "log" VALUES(5,'3d4e93734288',1.79820184404330372807e+09,'Succeeded.');
INSERT INTO "log" VALUES(6,'4f049cebac2d',1.79820184416807317732e+09,'Accepted: tune test.');
INSERT INTO "log" VALUES(7,'4f049cebac2d',1.79820184419749903676e+09,'Worker 35db9faabcdb is reading the model.');
INSERT INTO "log" VALUES(8,'4f049cebac2d',1.79820184429300403594e+09,'Task c331b5627d1cc004d6765b57/0 began on worker 35db9faabcdb: Conv+add 1x3x14x14, 8x3x3x3');
INSERT INTO "log" VALUES(9,'4f049cebac2d',1.79820184436423420905e+09,'Task c331b5627d1cc004d6765b57/0 finished.');
INSERT INTO "log" VALUES(10,'4f049cebac2d',1.79820184442078185088e+09,'Task b2d5cda589ad7ca864d3805d/0 began on worker 35db9faabcdb: Conv+add 1x3x14x14, 4x3x3x3');
INSERT INTO "log" VALUES(11,'4f049cebac2d',1.79820184448597741129e+09,'Task b2d5cda589ad7ca864d3805d/0 finished.');
INSERT INTO "log" VALUES(12,'4f049cebac2d',1.79820184451121902469e+09,'Task 88c904572afd17eb1509c55f/0 began on worker 35db9faabcdb: cast 1x8x14x14');
INSERT INTO "log" VALUES(13,'4f049cebac2d',1.79820184454652118679e+09,'Task 88c904572afd17eb1509c55f/0 finished.');
INSERT INTO "log" VALUES(14,'4f049cebac2d',1.798201844562855959e+09,'Cancelled.');
INSERT INTO "log" VALUES(15,'ad0c65273d3c',1.79820184461602020258e+09,'Accepted: tune test.');
INSERT INTO "log" VALUES(16,'ad0c65273d3c',1.79820184464122295384e+09,'Worker 35db9faabcdb is reading the model.');
INSERT INTO "log" VALUES(17,'ad0c65273d3c',1.79820184470740294458e+09,'Task 7a451d9f7e0a4a1f700a7a71/0 began on worker 35db9faabcdb: Conv+add 1x2x14x14, 5x2x3x3');
INSERT INTO "log" VALUES(18,'ad0c65273d3c',1.79820184478440141676e+09,'Task 7a451d9f7e0a4a1f700a7a71/0 finished.');
INSERT INTO "log" VALUES(19,'ad0c65273d3c',1.79820184483951568598e+09,'Task c4a3eeb0c50005c4865e0a8d/0 began on worker 35db9faabcdb: cast 1x5x14x14');
INSERT INTO "log" VALUES(20,'ad0c65273d3c',1.79820184487437891964e+09,'Task c4a3eeb0c50005c4865e0a8d/0 finished.');
INSERT INTO "log" VALUES(21,'ad0c65273d3c',1.79820184489974665637e+09,'Task 81238c195ccadfaed568a516/0 began on worker 35db9faabcdb: cast 1x2x14x14');
INSERT INTO "log" VALUES(22,'ad0c65273d3c',1.79820184493475246434e+09,'Task 81238c195ccadfaed568a516/0 finished.');
INSERT INTO "log" VALUES(23,'ad0c65273d3c',1.79820184503633046153e+09,'Task 7a451d9f7e0a4a1f700a7a71/60 began on worker 35db9faabcdb: Conv+add 1x2x14x14, 5x2x3x3');
INSERT INTO "log" VALUES(24,'ad0c65273d3c',1.79820184582070970538e+09,'Task 7a451d9f7e0a4a1f700a7a71/60 finished.');
INSERT INTO "log" VALUES(25,'ad0c65273d3c',1.79820184586148285868e+09,'Task 81238c195ccadfaed568a516/60 began on worker 35db9faabcdb: cast 1x2x14x14');
CREATE TABLE notes (
	job TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (job, "key"), 
	FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "notes" VALUES('ad0c65273d3c','deeper 9763bc18b7b08c56e623bfc6','[[{"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [5, 2, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 5, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 5, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 5, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, [{"a_buffers": 1, "b_buffers": 2, "c_buffers": 2, "hold_m": 2, "hold_n": 0, "k0": 96, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 70, "n0": 5, "n_outer": 0, "split_2": 2, "ub_buffers": 2, "ub_columns": 5}]], [{"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float16"}], "output": {"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, [{"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}]], [{"inputs": [{"shape": [1, 5, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 5, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, [{"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}]]]');
CREATE TABLE strays (
	location TEXT NOT NULL, 
	remove_at DOUBLE NOT NULL, 
	PRIMARY KEY (location)
);
CREATE TABLE submissions (
	idempotency_key TEXT NOT NULL, 
	request TEXT NOT NULL, 
	job TEXT, 
	PRIMARY KEY (idempotency_key), 
	FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "submissions" VALUES('403a249d456bc4e30c88be501b3bb7caad596bf7c9fbf8fc549ee44146f45a8f','2e447a837cbda283005b50f8d80eeec94d3ef97e70842182a64af8650aa936ec','3d4e93734288');
INSERT INTO "submissions" VALUES('22be6efbb53ceff33b1615447da062bfc9597565e5f9ee2bf8eebd1357988636','6ffff518b7acd106d2cee430a7a1b486d0b416622f28a8dffdaa433ce4358c49','4f049cebac2d');
INSERT INTO "submissions" VALUES('9b80af3f029787ed1a5b6e6701f5f043fbb80136430c5e9988c9ac0dfc5edd53','72b1f5319b3c6a0d2df8f0ea30439f5e3288df2176f68d676c0849db99d30bbc','ad0c65273d3c');
CREATE TABLE tasks (
	job TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	about TEXT NOT NULL, 
	search TEXT, 
	rank INTEGER NOT NULL, 
	deadline DOUBLE, 
	outcome TEXT, 
	is_finished BOOLEAN NOT NULL, 
	PRIMARY KEY (job, "key"), 
	FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "tasks" VALUES('4f049cebac2d','c331b5627d1cc004d6765b57/0','Conv+add 1x3x14x14, 8x3x3x3','{"workload": {"inputs": [{"shape": [1, 3, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [8, 3, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 8, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 8, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 8, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 2.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 110.0, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}',0,NULL,'{"schedule": {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 32, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 42, "n0": 8, "n_outer": 0, "split_2": 5, "ub_buffers": 1, "ub_columns": 8}, "cost_us": 2.604698361469712, "default_us": 2.6325686858656074, "evaluations": 17, "rejected": 0, "trials": 0}',1);
INSERT INTO "tasks" VALUES('4f049cebac2d','b2d5cda589ad7ca864d3805d/0','Conv+add 1x3x14x14, 4x3x3x3','{"workload": {"inputs": [{"shape": [1, 3, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [4, 3, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 4, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 4, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 4, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 2.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 110.0, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}',1,NULL,'{"schedule": {"a_buffers": 1, "b_buffers": 1, "c_buffers": 1, "hold_m": 0, "hold_n": 1, "k0": 32, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 42, "n0": 4, "n_outer": 0, "split_2": 5, "ub_buffers": 1, "ub_columns": 4}, "cost_us": 2.604698361469712, "default_us": 2.6325686858656074, "evaluations": 17, "rejected": 0, "trials": 0}',1);
INSERT INTO "tasks" VALUES('4f049cebac2d','88c904572afd17eb1509c55f/0','cast 1x8x14x14','{"workload": {"inputs": [{"shape": [1, 8, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 8, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 2.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 110.0, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}',2,NULL,'{"schedule": {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, "cost_us": 2.3308995365772924, "default_us": 2.3929650777888116, "evaluations": 31, "rejected": 0, "trials": 0}',1);
INSERT INTO "tasks" VALUES('4f049cebac2d','fb8852cd6446e3b1547c170c/0','cast 1x4x14x14','{"workload": {"inputs": [{"shape": [1, 4, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 4, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 2.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 110.0, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}',3,NULL,NULL,0);
INSERT INTO "tasks" VALUES('4f049cebac2d','5d25100e016d6e2434ca8cc1/0','cast 1x3x14x14','{"workload": {"inputs": [{"shape": [1, 3, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float16"}], "output": {"shape": [1, 3, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310P3", "cores": {"count": 8, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 256.0, "l2_mib": 16.0, "dram_gib": 24.0}, "rates": {"clock_mhz": 1060.0, "dram_gb_per_s": 204.8, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 114.0, "store": 114.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 512.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 2.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 110.0, "store_cycles": 71.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}',4,NULL,NULL,0);
INSERT INTO "tasks" VALUES('ad0c65273d3c','7a451d9f7e0a4a1f700a7a71/0','Conv+add 1x2x14x14, 5x2x3x3','{"workload": {"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [5, 2, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 5, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 5, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 5, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310", "cores": {"count": 2, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 248.0, "l2_mib": 8.0, "dram_gib": 8.0}, "rates": {"clock_mhz": 680.0, "dram_gb_per_s": 51.2, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 128.0, "store": 64.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 256.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 3.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 71.0, "store_cycles": 46.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}',0,NULL,'{"schedule": {"a_buffers": 1, "b_buffers": 2, "c_buffers": 2, "hold_m": 2, "hold_n": 0, "k0": 96, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 70, "n0": 5, "n_outer": 0, "split_2": 2, "ub_buffers": 2, "ub_columns": 5}, "cost_us": 3.9066911764705883, "default_us": 4.02985294117647, "evaluations": 23, "rejected": 0, "trials": 0}',1);
INSERT INTO "tasks" VALUES('ad0c65273d3c','c4a3eeb0c50005c4865e0a8d/0','cast 1x5x14x14','{"workload": {"inputs": [{"shape": [1, 5, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 5, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310", "cores": {"count": 2, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 248.0, "l2_mib": 8.0, "dram_gib": 8.0}, "rates": {"clock_mhz": 680.0, "dram_gb_per_s": 51.2, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 128.0, "store": 64.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 256.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 3.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 71.0, "store_cycles": 46.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}',1,NULL,'{"schedule": {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, "cost_us": 3.4178186274509805, "default_us": 3.4178186274509805, "evaluations": 31, "rejected": 0, "trials": 0}',1);
INSERT INTO "tasks" VALUES('ad0c65273d3c','81238c195ccadfaed568a516/0','cast 1x2x14x14','{"workload": {"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float16"}], "output": {"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310", "cores": {"count": 2, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 248.0, "l2_mib": 8.0, "dram_gib": 8.0}, "rates": {"clock_mhz": 680.0, "dram_gb_per_s": 51.2, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 128.0, "store": 64.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 256.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 3.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 71.0, "store_cycles": 46.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [], "deadline": Infinity, "trials": 0, "random_seed": 0}',2,NULL,'{"schedule": {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, "cost_us": 3.475686274509804, "default_us": 3.475686274509804, "evaluations": 31, "rejected": 0, "trials": 0}',1);
INSERT INTO "tasks" VALUES('ad0c65273d3c','7a451d9f7e0a4a1f700a7a71/60','Conv+add 1x2x14x14, 5x2x3x3','{"workload": {"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}, {"shape": [5, 2, 3, 3], "dtype": "float16", "format": "FRACTAL_Z", "place": "dram"}, {"shape": [1, 5, 1, 1], "dtype": "float16", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Conv", "slides": [{"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}, {"size": 3, "stride": 1, "dilation": 1, "before": 1, "after": 1}], "group_outputs": 5, "packed": 1, "arguments": [0, 1], "dtype": "float32"}, {"primitive": "Map", "function": "add", "arguments": [3, 2], "dtype": "float32"}], "output": {"shape": [1, 5, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310", "cores": {"count": 2, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 248.0, "l2_mib": 8.0, "dram_gib": 8.0}, "rates": {"clock_mhz": 680.0, "dram_gb_per_s": 51.2, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 128.0, "store": 64.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 256.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 3.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 71.0, "store_cycles": 46.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [{"a_buffers": 1, "b_buffers": 2, "c_buffers": 2, "hold_m": 2, "hold_n": 0, "k0": 96, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 70, "n0": 5, "n_outer": 0, "split_2": 2, "ub_buffers": 2, "ub_columns": 5}], "deadline": Infinity, "trials": 60, "random_seed": 0}',3,NULL,'{"schedule": {"a_buffers": 1, "b_buffers": 2, "c_buffers": 2, "cell_order": 0, "hold_m": 2, "hold_n": 0, "k0": 96, "ka": 144, "kb": 144, "l0_buffers": 2, "m0": 70, "n0": 5, "n_outer": 0, "split_2": 2, "ub_buffers": 2, "ub_columns": 5}, "cost_us": 3.9066911764705883, "default_us": 4.02985294117647, "evaluations": 62, "rejected": 0, "trials": 60}',1);
INSERT INTO "tasks" VALUES('ad0c65273d3c','81238c195ccadfaed568a516/60','cast 1x2x14x14','{"workload": {"inputs": [{"shape": [1, 2, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float16"}], "output": {"shape": [1, 2, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310", "cores": {"count": 2, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 248.0, "l2_mib": 8.0, "dram_gib": 8.0}, "rates": {"clock_mhz": 680.0, "dram_gb_per_s": 51.2, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 128.0, "store": 64.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 256.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 3.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 71.0, "store_cycles": 46.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [{"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}], "deadline": Infinity, "trials": 60, "random_seed": 0}',4,NULL,NULL,0);
INSERT INTO "tasks" VALUES('ad0c65273d3c','c4a3eeb0c50005c4865e0a8d/60','cast 1x5x14x14','{"workload": {"inputs": [{"shape": [1, 5, 14, 14], "dtype": "float16", "format": "NC1HWC0", "place": "l2"}], "steps": [{"primitive": "Map", "function": "cast", "arguments": [0], "dtype": "float32"}], "output": {"shape": [1, 5, 14, 14], "dtype": "float32", "format": "ND", "place": "dram"}}, "target_description": {"kind": "npu", "chip": {"format": 1, "name": "Ascend310", "cores": {"count": 2, "vector_cores_each": 0, "fixpipe": false}, "memory": {"l0a_kib": 64.0, "l0b_kib": 64.0, "l0c_kib": 256.0, "l1_kib": 1024.0, "ub_kib": 248.0, "l2_mib": 8.0, "dram_gib": 8.0}, "rates": {"clock_mhz": 680.0, "dram_gb_per_s": 51.2, "dram_efficiency": 0.75, "burst_bytes": 128, "load": 128.0, "store": 64.0, "l1_to_l0a": 512.0, "l1_to_l0b": 256.0, "l0c_drain": 256.0, "vector": 256.0, "host_gb_per_s": 2.0}, "overheads": {"inference_us": 75.0, "launch_us": 3.0, "launch_per_core_us": 0.02, "barrier_us": 0.5, "host_operator_us": 20.0, "load_cycles": 71.0, "store_cycles": 46.0, "lookup_cycles": 20.0, "unfold_cycles": 2.0, "mmad_cycles": 9.0, "vector_cycles": 8.0, "issue_cycles": 4.0}}}, "seeds": [{"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}, {"buffers": 1, "split_2": 2, "split_3": 1, "tile_2": 7, "tile_3": 14}], "deadline": Infinity, "trials": 60, "random_seed": 0}',5,NULL,NULL,0);
CREATE TABLE uses (
	job TEXT NOT NULL, 
	file TEXT NOT NULL, 
	PRIMARY KEY (job, file), 
	FOREIGN KEY(job) REFERENCES jobs (id) ON DELETE CASCADE, 
	FOREIGN KEY(file) REFERENCES files (id)
);
INSERT INTO "uses" VALUES('3d4e93734288','840b6abf996a2f16d593f9d885a2b25a6390dc67f281d8da821252ef0836d306');
INSERT INTO "uses" VALUES('4f049cebac2d','25082a456013fa7311c599f07bcb84888373237632720c7fa0cfbebfbc2baeec');
INSERT INTO "uses" VALUES('ad0c65273d3c','849a2abc7edf307fe9afc979da5cd5675f4644899f005afaeb642e2559f23a69');
CREATE TABLE workers (
	id TEXT NOT NULL, 
	processes INTEGER NOT NULL, 
	beats BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "workers" VALUES('35db9faabcdb',1,9);
CREATE INDEX ix_jobs_identity ON jobs (identity);
CREATE INDEX ix_jobs_state ON jobs (state);
CREATE INDEX ix_uses_file ON uses (file);
CREATE INDEX ix_submissions_job ON submissions (job);
CREATE INDEX ix_log_job ON log (job);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
COMMIT;
