/* What the libtirpc tests and the benchmark call. */

typedef opaque blob<>;

struct caller {
	unsigned uid;
	unsigned family;
	unsigned port;
	string netid<>;
};

struct recall {
	unsigned value;
	unsigned delay_ms; /* if not 0, from another thread and after the reply */
};

program PROBE {
	version PROBE_V2 {
		blob PROBE_ECHO(blob) = 1;
		blob PROBE_READ(unsigned) = 2;
		unsigned PROBE_WRITE(blob) = 3;
		caller PROBE_WHO(void) = 4;
		unsigned PROBE_SLEEP(unsigned) = 5;
		void PROBE_NOTE(unsigned) = 6;  /* sends no reply */
		unsigned PROBE_NOTED(void) = 7; /* how many notes have come in order, from 0 */
		unsigned PROBE_RECALL(recall) = 8;
		void PROBE_HANG_UP(void) = 9;
		void PROBE_STOP(void) = 10;
	} = 2;
} = 0x20049010;

program PROBE_CB {
	version PROBE_CB_V1 {
		unsigned PROBE_CB_DOUBLE(unsigned) = 1;
	} = 1;
} = 0x20049011;
