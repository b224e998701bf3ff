// Counts what a library takes from the system, and refuses it on request.
//
// A program that links ledger.c has its own malloc and the like, mmap and pthread_create. They look
// at who calls them, and leave the program itself and the GPU's driver alone.

#ifndef INGOT_TEST_LEDGER_H
#define INGOT_TEST_LEDGER_H

#include "client.h"

/// Follows the library from now on. On a CPU that includes what libc allocates, as in fopen; on a
/// GPU libc also works for the driver.
void follow(Library library);

/// Takes its memory from the lender.
extern const ingot_allocator counted_allocator;

/// Requests so far, granted or not, and how many were refused.
extern _Atomic long num_requests, num_refusals;
/// Refuses those for which `num_requests` was in [begin, end).
void refuse_requests(long begin, long end);

typedef struct {
  long blocks, bytes; ///< Of the heap, mappings, threads and the counted allocator
  long files;         ///< Open in the process. The driver's devices and pipes are left out.
} Holdings;

Holdings holdings(void);
void expect_holdings(Holdings expected);

#endif
