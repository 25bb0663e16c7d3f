/*
 * Describes the bulk items of an RPC program: its upper-layer binding (RFC 8166, section 6).
 *
 * NFS needs no description. Any other program works without one, but then nothing is placed
 * directly, and a call to a server that is not of this library offers a Reply chunk of
 * `reply_size`. Give both ends the same one.
 */
#ifndef RPCRDMA_BINDING_H
#define RPCRDMA_BINDING_H

#include <stddef.h>
#include <stdint.h>

/* One XDR field of a procedure's arguments or results; `size` is in bytes. */
enum rpcrdma_field_kind {
  /* Ends the list. Arguments may stop after their last BULK or COUNT. */
  RPCRDMA_END,
  /* Integers and other fields of fixed length, `size` in all. */
  RPCRDMA_FIXED,
  /* A counted opaque or string of at most `size`. */
  RPCRDMA_OPAQUE,
  /* The same, but it may travel in a chunk of its own. */
  RPCRDMA_BULK,
  /* In arguments: a 32-bit number that bounds the BULK result, as in a read request. */
  RPCRDMA_COUNT,
  /* A 32-bit discriminant. The fields after it are present if it is 0; other arms are no longer. */
  RPCRDMA_STATUS,
  /* Whatever remains, of at most `size`. */
  RPCRDMA_REST
};

struct rpcrdma_field {
  enum rpcrdma_field_kind kind;
  uint32_t size;
};

/* Running it twice does no harm, so it may be resent after a reconnect. */
#define RPCRDMA_IDEMPOTENT 1U

struct rpcrdma_procedure {
  uint32_t number;
  /* Each a list that ends in RPCRDMA_END, or NULL for none. The results must account for every
     byte: a reply that outgrows them fails its call. */
  const struct rpcrdma_field* arguments;
  const struct rpcrdma_field* results;
  /* 0, or RPCRDMA_IDEMPOTENT. */
  unsigned flags;
};

/* Procedures that are not listed behave as if there were no description. */
struct rpcrdma_program {
  uint32_t program;
  uint32_t version;
  const struct rpcrdma_procedure* procedures;
  size_t count;
};

#endif
