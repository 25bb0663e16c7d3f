/*
 * RPC-over-RDMA as one table of C functions, for linking or dlopen.
 *
 * A loop holds connections and listeners, and does its work inside poll(). A loop and all that it
 * holds are used by one thread at a time; a function that any thread may call says so.
 * Handlers and `done` functions run inside poll(), and may call anything but poll() and
 * loop_destroy().
 *
 * A message is a whole RPC message, from its XID on, without a record mark. Functions that return
 * int return 0 or a negative errno value.
 */
#ifndef RPCRDMA_TRANSPORT_H
#define RPCRDMA_TRANSPORT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <rpcrdma/binding.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RPCRDMA_TRANSPORT_VERSION 2U

struct rpcrdma_loop;
struct rpcrdma_listener;
struct rpcrdma_connection;

/* Wherever a function takes one to fill in, NULL will do. */
struct rpcrdma_error {
  int code;       /* a negative errno value */
  char text[508]; /* the cause and the remedy, on one line */
};

struct rpcrdma_counter {
  const char* name;
  uint64_t value;
};

/* Memory of a connection's pool, to build a message in. */
struct rpcrdma_buffer {
  void* data;
  size_t size;
};

struct rpcrdma_message {
  const struct iovec* pieces;
  size_t count;
  /* NULL, or a buffer that pieces lie in. It passes to the library even if the function fails. */
  struct rpcrdma_buffer* buffer;
};

/* Stands for a call from call() to release(). Its fields are valid once `done` runs. */
struct rpcrdma_reply {
  int error; /* 0 if there is a reply, whatever that says */
  const char* error_text;
  const struct iovec* pieces;
  size_t count;
  size_t size;       /* of all pieces */
  size_t results;    /* where the results start; 0 unless the call was accepted and succeeded */
  struct iovec bulk; /* the first bulk result; it is in the call's result buffer, if it had one */
  /* From version 2 on. RPCRDMA_NO_REPLY if the peer says that the call has run and has no reply. */
  unsigned flags;
};

/* Calls with this flag reach the server in order and without a gap: they all take the primary
   path, and when one is lost or never sent, those that wait behind it fail. */
#define RPCRDMA_IN_ORDER 1U
/* The caller wants no reply, as with a batched call. `done` gets error 0 and no pieces once the
   call has run, and -EREMOTEIO if the peer refused it. The call is never resent. */
#define RPCRDMA_NO_REPLY 2U
/* The reply counts against `connection_memory` and `process_memory` until release(), so holding
   it makes further calls wait. For a caller that passes replies on to a slower reader. */
#define RPCRDMA_COUNT_REPLY 4U
/* The caller expects a reply that fits inline, so a call without a binding offers no room. A server
   of this library can still send any size. */
#define RPCRDMA_SHORT_REPLY 8U

struct rpcrdma_call {
  /* The list of pieces is copied. Their bytes must stay as they are until `done` runs. */
  struct rpcrdma_message message;
  struct iovec result; /* where to place the bulk result, or zeroes */
  size_t max_reply;    /* the largest reply to take; 0 leaves that to the binding */
  uint64_t timeout_ns; /* 0 for none */
  /* Runs once, if call() returned 0. The peer can no longer touch the caller's memory. */
  void (*done)(void* context, struct rpcrdma_reply* reply);
  void* context;
  unsigned flags; /* 0, or any of the four above */
};

/* In a request: its caller still waits for an earlier call on the same connection. Only a caller
   with RPCRDMA_EXTENSION_OVERLAP in `extensions` of rpcrdma_info says so. */
#define RPCRDMA_OVERLAPS 16U
#define RPCRDMA_EXTENSION_OVERLAP 0x10U

/* A call from the peer, with its chunks put back in place. Valid until reply(), finish() or
   drop(). */
struct rpcrdma_request {
  struct rpcrdma_connection* connection;
  const void* data;
  size_t size;
  size_t arguments; /* where the arguments start */
  uint32_t xid;
  uint32_t program;
  uint32_t version;
  uint32_t procedure;
  unsigned flags; /* RPCRDMA_NO_REPLY if the caller has said that it wants none; RPCRDMA_OVERLAPS */
};

/* What keeps a call from doing harm when its client resends it. */
enum rpcrdma_resend {
  /* It may run again. That holds for WRITE too, once the original is over. */
  RPCRDMA_RESEND_IDEMPOTENT,
  /* NFSv4.1 or later: the server's session knows the call. */
  RPCRDMA_RESEND_SESSION,
  /* Only a cache of replies. */
  RPCRDMA_RESEND_CACHED,
  /* RPCSEC_GSS: only the server's own cache, because a resend has a new sequence number. */
  RPCRDMA_RESEND_GSS
};

/* Any of the functions may be NULL. */
struct rpcrdma_handlers {
  /* A connection was accepted, or made, or made again. */
  void (*connected)(void* context, struct rpcrdma_connection* connection);
  /* It ended, or could not be made. One from connect() stays valid, and the next call makes it
     again, trying for `reconnect_timeout` if it has ever been made. An accepted one lasts only
     while you hold a request, reply or buffer of it. */
  void (*disconnected)(void* context, struct rpcrdma_connection* connection,
                       const struct rpcrdma_error* why);
  /* Requests come in the order in which they arrived, and may be answered in any. On a connection
     from connect() they are the server's callbacks (RFC 8167). */
  void (*request)(void* context, struct rpcrdma_request* request);
  void* context;
};

/* What the two ends agreed on when they last connected. */
struct rpcrdma_info {
  const char* fabric; /* "verbs" or "iwarp" */
  const char* device; /* empty on the built-in fabric */
  struct sockaddr_storage local;
  struct sockaddr_storage peer;
  uint32_t generation; /* how many times it has connected */
  uint32_t send_threshold;
  uint32_t receive_threshold;
  uint32_t credits;     /* how many calls the peer lets us have in flight now */
  uint32_t max_message; /* the option of that name */
  /* For the back channel's attributes in NFSv4.1's CREATE_SESSION: the largest callback and reply,
     and how many callbacks this end takes (a client) or makes (a server) at once. */
  uint32_t callback_request_size;
  uint32_t callback_reply_size;
  uint32_t callback_slots;
  int remote_invalidation; /* at a client: that it has offered it */
  int crc;

  /* From version 2 of the table on. */

  /* How many of a client's connections are being set up now. Poll until this is 0, or the server
     is left with half a handshake; stop_connecting() shortens that. */
  uint32_t connecting;
  /* At a server: random bits that name the client's handle over all its connections, or zeroes if
     it sent none. Whoever knows them can end those connections, so never log them. */
  unsigned char identity[16];
  /* The feature bits that both ends have sent; 0 with any other implementation. */
  uint32_t extensions;
  /* At a server: the client's option `tcp_port`, or 0. */
  uint16_t tcp_port;
};

struct rpcrdma_ops {
  unsigned version;

  int (*loop_create)(struct rpcrdma_loop** loop, struct rpcrdma_error* error);
  /* Frees all that the loop holds, replies and requests too. No handler or `done` runs. */
  void (*loop_destroy)(struct rpcrdma_loop* loop);
  /* Does the work that is ready, and never waits. Returns 1 if it wants to be called again at
     once, or 0 if it need not be until the descriptor is readable. */
  int (*poll)(struct rpcrdma_loop* loop);
  /* Level-triggered; wait on it, but neither read nor close it. */
  int (*descriptor)(struct rpcrdma_loop* loop);
  /* Makes the descriptor readable, as you must if you stop polling after a 1. Any thread. */
  void (*wake)(struct rpcrdma_loop* loop);
  /* Sends now what call() and reply() have left for the next poll(). Runs no handler. */
  void (*flush)(struct rpcrdma_loop* loop);

  /* Copies a description for all of the loop's connections; once per program and version. */
  int (*describe)(struct rpcrdma_loop* loop, const struct rpcrdma_program* program,
                  struct rpcrdma_error* error);
  /* Announces memory that stays mapped until it is unregistered, so that bulk data in it is
     neither copied nor registered for each call. Ranges may not overlap (-EEXIST). Unregistering
     gives -EBUSY while a device is using the range. */
  int (*register_memory)(struct rpcrdma_loop* loop, void* data, size_t size);
  int (*unregister_memory)(struct rpcrdma_loop* loop, void* data);

  /* Both look up the host's name before they return. Calls can be made at once: they wait for
     the connection. `options` may be NULL. A listener whose host ends in %INTERFACE admits only
     the peers that come by that network interface. */
  int (*connect)(struct rpcrdma_loop* loop, const char* address, const char* options,
                 const struct rpcrdma_handlers* handlers, struct rpcrdma_connection** connection,
                 struct rpcrdma_error* error);
  int (*listen)(struct rpcrdma_loop* loop, const char* address, const char* options,
                const struct rpcrdma_handlers* handlers, struct rpcrdma_listener** listener,
                struct rpcrdma_error* error);
  /* Only `fabric`, which may be "all", and `local` mean anything. */
  const struct rpcrdma_info* (*listener_info)(struct rpcrdma_listener* listener);
  /* For a server with a loop on each thread: a listener on `loop` that gets a fair share of the
     peers of `listener`, which goes on accepting for all. Meanwhile another thread may be using
     `listener`, as long as it does not close it. Each is drained and closed by itself. */
  int (*listener_share)(struct rpcrdma_listener* listener, struct rpcrdma_loop* loop,
                        const struct rpcrdma_handlers* handlers, struct rpcrdma_listener** share,
                        struct rpcrdma_error* error);
  /* Takes no more peers and hands out no more requests. Each connection ends when its replies
     have left, or after `drain_timeout`. Then the latest `done` runs, unless the listener has
     been closed. */
  void (*listener_drain)(struct rpcrdma_listener* listener, void (*done)(void* context),
                         void* context);
  /* Closes its connections too, at once. */
  void (*listener_close)(struct rpcrdma_listener* listener);

  /* Its calls end with -ECANCELED, and no handler hears of it again. On an accepted connection,
     the replies that have been given still leave, within `drain_timeout`. */
  void (*close)(struct rpcrdma_connection* connection);
  const struct rpcrdma_info* (*info)(struct rpcrdma_connection* connection);
  /* Fills in up to `count` counters and returns how many there are. */
  size_t (*counters)(struct rpcrdma_connection* connection, struct rpcrdma_counter* counters,
                     size_t count);
  /* Replaces the context that handlers get for this connection. */
  void (*set_context)(struct rpcrdma_connection* connection, void* context);

  /* At least `size` bytes; NULL beyond `max_message`, or if there is no memory. */
  struct rpcrdma_buffer* (*buffer_get)(struct rpcrdma_connection* connection, size_t size);
  /* Gives back a buffer that went into no message. */
  void (*buffer_put)(struct rpcrdma_connection* connection, struct rpcrdma_buffer* buffer);

  /* On an accepted connection this is a callback. `reply` may be NULL: `done` gets it too. */
  int (*call)(struct rpcrdma_connection* connection, const struct rpcrdma_call* call,
              struct rpcrdma_reply** reply, struct rpcrdma_error* error);
  /* Ends a call with -ECANCELED, unless it is over already. `done` still runs. */
  void (*cancel)(struct rpcrdma_reply* reply);
  /* Once for each call, in or after its `done`. */
  void (*release)(struct rpcrdma_reply* reply);

  /* Ends the request, even if it fails. Without `done`, the bytes are copied before it returns.
     With it, they are borrowed until `done` runs, which it does once if this returned 0. They may
     lie in the request. */
  int (*reply)(struct rpcrdma_request* request, const struct rpcrdma_message* message,
               void (*done)(void* context, int error), void* context);
  /* Refuses the request, with no RPC reply. The caller's credit has to go back, so it is sent
     RDMA_ERROR; for NFS and RPCSEC_GSS, which expect to resend, the connection is closed. */
  void (*drop)(struct rpcrdma_request* request);

  /* For the whole process, from any thread: lines that are as urgent as `priority` (LOG_ERR,
     LOG_INFO or LOG_DEBUG) go to `sink`, whatever the option `log` says. They are printable ASCII,
     and rate-limited. `sink` gets one at a time, and must not call this library. NULL undoes it. */
  void (*set_log)(int priority, void (*sink)(void* context, int priority, const char* line),
                  void* context);

  /* From version 2 on. */

  /* Ends a request that has run and has no reply. A caller that set RPCRDMA_NO_REPLY learns that
     it has run; reply() tells such a caller the same. For any other request this is drop(),
     except that a caller of this library finds RPCRDMA_NO_REPLY beside its error. */
  void (*finish)(struct rpcrdma_request* request);
  /* For a relay that has to recognise resent calls. It goes by the program's binding. */
  enum rpcrdma_resend (*resend_kind)(struct rpcrdma_request* request);
  /* For a client that wants to stop polling. The next poll() ends the connections that are being
     set up, as attempts that have failed. A later call makes them again. */
  void (*stop_connecting)(struct rpcrdma_connection* connection);
  /* 1 while a connection of this process waits for memory that others hold, else 0. A caller that
     sets RPCRDMA_COUNT_REPLY should then have no patience with a slow reader. */
  int (*is_memory_awaited)(struct rpcrdma_loop* loop);
  /* Saves system calls for a thread that watches the descriptor, and has just seen that it is not
     readable. It promises a poll() before the thread sleeps. That poll() looks for no new events,
     and call() and reply() leave all their sending to it. */
  void (*resume)(struct rpcrdma_loop* loop);
  /* After a poll() that returned 0, for a thread that has nothing else to watch: sleeps until the
     descriptor is readable, but no longer than `timeout_ns` unless that is 0. It may return early.
     A poll() has to follow, and saves a system call. */
  void (*wait)(struct rpcrdma_loop* loop, uint64_t timeout_ns);
  /* Replaces the option `allow` of a listener and of all that share its peers. `networks` is as for
     that option, or "none"; after an error the old list stays. Each loop's next poll() ends the
     connections of peers that are no longer admitted, with -ECONNABORTED for `disconnected`. Any
     thread may call this, as long as no other closes `listener` meanwhile. */
  int (*listener_allow)(struct rpcrdma_listener* listener, const char* networks,
                        struct rpcrdma_error* error);
};

/* Pass RPCRDMA_TRANSPORT_VERSION. Returns NULL if this library does not offer that version. */
__attribute__((visibility("default"))) const struct rpcrdma_ops* rpcrdma_transport(
    unsigned version);

#ifdef __cplusplus
}
#endif

#endif
