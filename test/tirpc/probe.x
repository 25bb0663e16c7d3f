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

struct letter {
	unsigned number;
	unsigned delay_ms;
	blob body;
};

struct node {
	int value;
	string name<>;
	node *next;
};

union choice switch (int kind) {
case 0:
	void;
case 1:
	hyper number;
case 2:
	blob data;
default:
	double real;
};

struct sampler {
	bool flag;
	int negative;
	opaque fixed[5];
	blob first;
	string text<>;
	int numbers<>;
	choice choices<>;
	blob second;
	node *list;
	blob third;
};

enum antic {
	SYSTEM_ERROR,
	WEAK_AUTH,
	REJECTED_CREDENTIAL,
	OTHER_RPC_VERSION,
	SHORTHAND,      /* gives an AUTH_SHORT, which libtirpc then rejects */
	REPLY_TWICE,
	BAD_RESULTS,
	NO_REPLY,
	HANG_UP_UNANSWERED
};

program PROBE {
	version PROBE_V2 {
		blob PROBE_ECHO(blob) = 1;
		blob PROBE_READ(unsigned) = 2;
		unsigned PROBE_WRITE(blob) = 3;
		caller PROBE_WHO(void) = 4;
		void PROBE_WAIT(void) = 5;      /* until the gate opens */
		void PROBE_NOTE(letter) = 6;    /* sends no reply */
		unsigned PROBE_NOTED(void) = 7; /* how many notes have come in order, from 0 */
		unsigned PROBE_RECALL(recall) = 8;
		void PROBE_HANG_UP(void) = 9;
		void PROBE_STOP(void) = 10;
		sampler PROBE_MIRROR(sampler) = 11;
		unsigned PROBE_PLAY(antic) = 12;
		blob PROBE_READ_AND_STOP(unsigned) = 13;
		unsigned PROBE_RUN(unsigned) = 14; /* what the test has set */
	} = 2;
} = 0x20049010;

program PROBE_CB {
	version PROBE_CB_V1 {
		unsigned PROBE_CB_DOUBLE(unsigned) = 1;
		void PROBE_CB_NOTE(letter) = 6;
		unsigned PROBE_CB_RUN(unsigned) = 14;
	} = 1;
} = 0x20049011;
