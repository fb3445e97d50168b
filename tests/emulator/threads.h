// Runs a CUDA kernel on a CPU, one block of warps after the other.
//
// The threads are fibres. A lane runs until its warp's next exchange, and hands over to the next
// lane. A warp runs until the next barrier, and hands over to the next warp. So a missing barrier
// shows as stale or overwritten numbers wherever this one order exposes it. Other races do not.
#pragma once
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>

#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes)
#define __shared__

using std::isnan;
using std::max;
using std::min;

static struct { unsigned x; } threadIdx, blockIdx, blockDim;
struct float2 { float x, y; };
struct uint4 { unsigned x, y, z, w; };

// The shared memory whose size a launch sets. Any other is a plain variable here.
unsigned shared_words[1 << 15];

namespace emulator {

constexpr int LANES = 32, MOST_THREADS = 1024, HOST = MOST_THREADS;

static char* const shared_memory = (char*)shared_words;
static int n_threads, n_shared_bytes;
static const char* fault;

static void* resume_points[MOST_THREADS + 1][5];
static char stacks[MOST_THREADS][1 << 18];
static void (*body)();
static long long n_exchanges[MOST_THREADS], n_barriers[MOST_THREADS];

// Unlike swapcontext, these built-ins make no system call. `noipa` keeps the compiler from
// concluding that memory stays the same meanwhile.
__attribute__((noipa, noreturn)) static void jump_to(int fibre) {
  threadIdx.x = fibre;
  __builtin_longjmp(resume_points[fibre], 1);
}
__attribute__((noipa)) static void hand_over(int from, int to) {
  if (!__builtin_setjmp(resume_points[from])) jump_to(to);
}

static int next_thread() { return threadIdx.x + 1 < n_threads ? threadIdx.x + 1 : HOST; }

static void run_thread(int thread) {
  for (hand_over(thread, HOST);; hand_over(thread, next_thread())) body();
}

static void create_threads() {
  static ucontext_t contexts[MOST_THREADS];
  static volatile int count = 0;
  for (; count < n_threads; count++) {
    getcontext(&contexts[count]);
    contexts[count].uc_stack = {stacks[count], 0, sizeof stacks[count]};
    makecontext(&contexts[count], (void (*)())run_thread, 1, count);
    if (!__builtin_setjmp(resume_points[HOST])) setcontext(&contexts[count]);
  }
}

// Returns what the lanes of this warp have offered at this call.
template <class T>
const T* exchange(T value) {
  // A lane writes the values of one exchange while later lanes still read those of the last.
  static T offered[2][LANES];
  const int thread = threadIdx.x, lane = thread % LANES;
  T* values = offered[n_exchanges[thread]++ % 2];
  values[lane] = value;
  hand_over(thread, thread - lane + (lane + 1) % LANES);
  return values;
}

static void check_block(char poison) {
  for (int thread = 0; thread < n_threads; thread++) {
    if (n_exchanges[thread] != n_exchanges[thread / LANES * LANES]) fault = "a lane missed a shuffle";
    if (n_barriers[thread] != n_barriers[0]) fault = "a thread missed a barrier";
  }
  const char* end = shared_memory + n_shared_bytes;
  if (std::count(end, end + 1024, poison) < 1024) fault = "a write beyond the shared memory";
}

// `blocks` has their count, their warps and their shared bytes. Returns a fault, or null.
template <class... Parameters>
const char* launch(void (*kernel)(Parameters...), const int* blocks, void** buffers, char poison) {
  static void (*chosen)(Parameters...);
  static void** arguments;
  chosen = kernel, arguments = buffers, fault = nullptr;
  n_threads = blockDim.x = LANES * blocks[1], n_shared_bytes = blocks[2];
  create_threads();
  body = [] {
    [&]<size_t... I>(std::index_sequence<I...>) {
      chosen(static_cast<Parameters>(arguments[I])...);
    }(std::index_sequence_for<Parameters...>{});
  };
  for (blockIdx.x = 0; blockIdx.x < blocks[0] && !fault; blockIdx.x++) {
    std::fill_n(n_exchanges, n_threads, 0);
    std::fill_n(n_barriers, n_threads, 0);
    std::fill_n(shared_memory, n_shared_bytes + 1024, poison);
    hand_over(HOST, 0);
    check_block(poison);
  }
  return fault;
}

// Returns the pointer's type as NumPy's kind and size, such as "in:f8" for `const double*`.
template <class Pointer>
std::string describe() {
  using T = std::remove_pointer_t<Pointer>;
  const char* kind = std::is_same_v<const T, const bool> ? "b"
                     : std::is_class_v<T>                ? "c"
                     : std::is_floating_point_v<T>       ? "f"
                     : std::is_signed_v<T>               ? "i"
                                                         : "u";
  return (std::is_const_v<T> ? "in:" : "out:") + (kind + std::to_string(sizeof(T))) + " ";
}

template <class... Parameters>
const char* signature(void (*)(Parameters...)) {
  static const std::string text = (describe<Parameters>() + ...);
  return text.c_str();
}

}  // namespace emulator

inline void __syncthreads() {
  emulator::n_barriers[threadIdx.x]++;
  emulator::hand_over(threadIdx.x, (threadIdx.x + 1) % emulator::n_threads);
}

template <class T>
T __shfl_sync(unsigned, T value, int source) {
  return emulator::exchange(value)[source % emulator::LANES];
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x ^ bits);
}

inline unsigned __ballot_sync(unsigned, bool condition) {
  const bool* votes = emulator::exchange(condition);
  unsigned bits = 0;
  for (int lane = 0; lane < emulator::LANES; lane++) bits |= unsigned(votes[lane]) << lane;
  return bits;
}

inline unsigned __cvta_generic_to_shared(void* at) { return (char*)at - emulator::shared_memory; }
#define __ldg(pointer) (*(pointer))
#define __expf expf
#define __sincosf sincosf
inline void sincospif(float x, float* sine, float* cosine) { sincosf(M_PI * x, sine, cosine); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

#define EXPORT(kernel)                                                                        \
  extern "C" const char* signature_of_##kernel() { return emulator::signature(kernel); }      \
  extern "C" const char* launch_##kernel(const int* blocks, void** buffers, char poison) {    \
    return emulator::launch(kernel, blocks, buffers, poison);                                 \
  }
