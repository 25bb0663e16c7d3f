/* Serves the bytes of one file. */

const FETCH_MAX = 1048576;

struct fetch_args {
	unsigned hyper offset;
	unsigned count;
};

union fetch_res switch (int error) {
case 0:
	opaque data<FETCH_MAX>;
default:
	void;
};

program FETCH_PROGRAM {
	version FETCH_V1 {
		fetch_res FETCH_READ(fetch_args) = 1;
	} = 1;
} = 0x20049002;
