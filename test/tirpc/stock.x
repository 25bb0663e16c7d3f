/* For programs that know nothing of RDMA, and link only libtirpc. */

program STOCK {
	version STOCK_V3 {
		string STOCK_WHO(void) = 1;      /* the call's transport, and the server's process */
		string STOCK_TEXT(unsigned) = 2; /* that many letters */
		unsigned STOCK_COUNT(void) = 3;  /* how often that has run */
		void STOCK_FORK(void) = 4;       /* a child replies */
		void STOCK_LEAVE(void) = 5;      /* exit() */
		void STOCK_NOTE(unsigned) = 6;   /* counts too, after that many ms; no reply */
	} = 3;
} = 0x20049012;
