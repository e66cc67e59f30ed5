from kalends_common.kernels.series import KeyNumbering as KeyNumbering
