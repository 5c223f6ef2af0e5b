"""The lists of options that come from the marks on their fields."""

from aoe.options.fields import FILE_OPTIONS, SEARCH_OPTIONS


def test_the_options_that_a_compile_refuses():
    assert sorted(SEARCH_OPTIONS) == [
        *("Fdeeper_opat", "Fnonhomo_split", "Fop_format", "job_type", "jobs", "profile"),
        *("reload", "runner", "runner_timeout"),
        *("seed", "time_budget", "tune_ops_file", "tune_optimization_level"),
    ]


def test_the_options_that_name_a_file_to_read():
    assert sorted(FILE_OPTIONS) == [
        *("build_bypass", "customize_dtypes", "fusion_switch_file", "insert_op_conf", "keep_dtype"),
        *("model_path", "modify_mixlist", "op_name_map", "op_precision_mode", "profile"),
        *("singleop", "tune_ops_file", "weight"),
    ]
