/* Tells both ends that FETCH_READ's data may travel in a chunk, and how much of it to expect. */
#ifndef FETCH_BINDING_H
#define FETCH_BINDING_H

#include <rpcrdma/binding.h>

#include "fetch.h"

static const struct rpcrdma_field read_arguments[] = {
    {RPCRDMA_FIXED, 8}, /* offset */
    {RPCRDMA_COUNT, 0}, /* count */
    {RPCRDMA_END, 0},
};
static const struct rpcrdma_field read_results[] = {
    {RPCRDMA_STATUS, 0},       /* error */
    {RPCRDMA_BULK, FETCH_MAX}, /* data */
    {RPCRDMA_END, 0},
};
static const struct rpcrdma_procedure fetch_procedures[] = {
    {FETCH_READ, read_arguments, read_results, RPCRDMA_IDEMPOTENT},
};
static const struct rpcrdma_program fetch_binding = {FETCH_PROGRAM, FETCH_V1, fetch_procedures, 1};

#endif
