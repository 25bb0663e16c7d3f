/* As much of NFS version 3 and its MOUNT protocol (RFC 1813) as copying a file takes. */

typedef opaque nfs_fh3<64>;
typedef opaque writeverf3[8];

const NF3REG = 1;

struct fattr3 {
	unsigned type;
	unsigned mode;
	unsigned nlink;
	unsigned uid;
	unsigned gid;
	unsigned hyper size;
	opaque used_to_ctime[56];
};

struct wcc_attr {
	opaque size_and_times[24];
};

struct wcc_data {
	wcc_attr *before;
	fattr3 *after;
};

/* The two times are always left as they are. */
struct sattr3 {
	unsigned *mode;
	unsigned *uid;
	unsigned *gid;
	unsigned hyper *size;
	unsigned set_atime;
	unsigned set_mtime;
};

struct diropargs3 {
	nfs_fh3 dir;
	string name<>;
};

/* What follows the status of a failure is of no use here, and is left undecoded. */

union GETATTR3res switch (unsigned status) {
case 0:
	fattr3 attributes;
default:
	void;
};

struct LOOKUP3resok {
	nfs_fh3 object;
	fattr3 *attributes;
	fattr3 *dir_attributes;
};

union LOOKUP3res switch (unsigned status) {
case 0:
	LOOKUP3resok ok;
default:
	void;
};

struct READ3args {
	nfs_fh3 file;
	unsigned hyper offset;
	unsigned count;
};

struct READ3resok {
	fattr3 *attributes;
	unsigned count;
	bool eof;
	opaque data<1048576>;
};

union READ3res switch (unsigned status) {
case 0:
	READ3resok ok;
default:
	void;
};

const UNSTABLE = 0;

struct WRITE3args {
	nfs_fh3 file;
	unsigned hyper offset;
	unsigned count;
	unsigned stable;
	opaque data<>;
};

struct WRITE3resok {
	wcc_data file_wcc;
	unsigned count;
	unsigned committed;
	writeverf3 verf;
};

union WRITE3res switch (unsigned status) {
case 0:
	WRITE3resok ok;
default:
	void;
};

const UNCHECKED = 0;

struct CREATE3args {
	diropargs3 where;
	unsigned mode;
	sattr3 attributes;
};

struct CREATE3resok {
	nfs_fh3 *object;
	fattr3 *attributes;
	wcc_data dir_wcc;
};

union CREATE3res switch (unsigned status) {
case 0:
	CREATE3resok ok;
default:
	void;
};

struct RENAME3args {
	diropargs3 from;
	diropargs3 to;
};

struct FSINFO3resok {
	fattr3 *attributes;
	unsigned rtmax;
	unsigned rtpref;
	unsigned rtmult;
	unsigned wtmax;
	opaque wtpref_to_properties[32];
};

union FSINFO3res switch (unsigned status) {
case 0:
	FSINFO3resok ok;
default:
	void;
};

struct COMMIT3args {
	nfs_fh3 file;
	unsigned hyper offset;
	unsigned count;
};

struct COMMIT3resok {
	wcc_data file_wcc;
	writeverf3 verf;
};

union COMMIT3res switch (unsigned status) {
case 0:
	COMMIT3resok ok;
default:
	void;
};

program NFS_PROGRAM {
	version NFS_V3 {
		GETATTR3res NFSPROC3_GETATTR(nfs_fh3) = 1;
		LOOKUP3res NFSPROC3_LOOKUP(diropargs3) = 3;
		READ3res NFSPROC3_READ(READ3args) = 6;
		WRITE3res NFSPROC3_WRITE(WRITE3args) = 7;
		CREATE3res NFSPROC3_CREATE(CREATE3args) = 8;
		unsigned NFSPROC3_RENAME(RENAME3args) = 14;
		FSINFO3res NFSPROC3_FSINFO(nfs_fh3) = 19;
		COMMIT3res NFSPROC3_COMMIT(COMMIT3args) = 21;
	} = 3;
} = 100003;

typedef string dirpath<1024>;

struct mountres3_ok {
	nfs_fh3 fhandle;
	unsigned auth_flavors<64>;
};

union mountres3 switch (unsigned status) {
case 0:
	mountres3_ok ok;
default:
	void;
};

program MOUNT_PROGRAM {
	version MOUNT_V3 {
		mountres3 MOUNTPROC3_MNT(dirpath) = 1;
		void MOUNTPROC3_UMNT(dirpath) = 3;
	} = 3;
} = 100005;
