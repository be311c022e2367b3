/* SPDX-License-Identifier: BSD-2-Clause */

/* Registered memory: the host's, or if ON_GPU is defined, the first GPU's. */
#ifndef EXAMPLES_POOL_H
#define EXAMPLES_POOL_H

#include "node.h"

struct pool {
  char* base; /* what libfabric is given, with the region's descriptor */
  char* view; /* what the CPU reads and writes */
  size_t bytes;
  struct fid_mr* region;
};

#ifdef ON_GPU

#define POOL_CAPS FI_HMEM
#define CUDA(call) EXPECT((call) == 0)

/* From cuda.h, so that the driver alone is needed. Memory from cudaMalloc would do as well. */
int cuInit(unsigned flags);
int cuDeviceGet(int* device, int ordinal);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxSetCurrent(void* context);
int cuCtxSynchronize(void);
int cuMemAlloc_v2(char** memory, size_t bytes);
int cuMemcpy(void* to, const void* from, size_t bytes);

/* Copies the view to the pool. rdmo does not wait for our work on the device, so we do. */
static inline void store_view(struct pool* pool) {
  CUDA(cuMemcpy(pool->base, pool->view, pool->bytes));
  CUDA(cuCtxSynchronize());
}

static inline void load_view(struct pool* pool) { CUDA(cuMemcpy(pool->view, pool->base, pool->bytes)); }

static inline struct pool open_pool(struct node* node, size_t bytes, uint64_t key) {
  struct pool pool = {.view = allocate(bytes), .bytes = bytes};
  int device = 0;
  void* context = NULL;
  CUDA(cuInit(0));
  CUDA(cuDeviceGet(&device, 0));
  CUDA(cuDevicePrimaryCtxRetain(&context, device));
  CUDA(cuCtxSetCurrent(context));
  CUDA(cuMemAlloc_v2(&pool.base, bytes));
  store_view(&pool);
  const struct iovec range = {pool.base, bytes};
  const struct fi_mr_attr attributes = {.mr_iov = &range,
                                        .iov_count = 1,
                                        .access = FI_WRITE | FI_REMOTE_WRITE,
                                        .requested_key = key,
                                        .iface = FI_HMEM_CUDA,
                                        .device.cuda = device};
  CHECK(fi_mr_regattr(node->domain, &attributes, 0, &pool.region));
  return pool;
}

#else

#define POOL_CAPS 0

static inline void store_view(struct pool* pool) { (void)pool; }
static inline void load_view(struct pool* pool) { (void)pool; }

static inline struct pool open_pool(struct node* node, size_t bytes, uint64_t key) {
  char* memory = allocate(bytes);
  return (struct pool){memory, memory, bytes, expose(node, memory, bytes, key)};
}

#endif /* ON_GPU */
#endif /* EXAMPLES_POOL_H */
