// Operations on one chain's layer, held in registers one block of units at a time.
//
// Layout     A block is N vectors and covers whole masks. Bit i of mask word w is unit 64·w + i.
#pragma once

#include "langevin/fixed_point.h"

namespace rvs::RVS_ISA {

using Mask = std::uint64_t;

// Calls `body(first_unit, IntConstant<vectors>)` for each block.
template <class T>
RVS_INLINE void for_each_register_block(Size padded_width, auto body) {
  constexpr int kPerMask = 64 / kLanesOf<T>;
  for_each_block<max(kRegisters / 2, kPerMask), kPerMask>(0, padded_width, kLanesOf<T>, body);
}

// Calls `body(unit)` for each bit set in `mask(word)`.
RVS_INLINE void for_each_set_bit(Size words, auto mask, auto body) {
  for (Size word = 0; word < words; ++word)
    for (Mask bits = mask(word); bits; bits &= bits - 1) body(64 * word + __builtin_ctzll(bits));
}

template <class T, int N>
RVS_INLINE void load_block(const T* source, VecOf<T> (&sums)[N]) {
  source = launder(source);
  RVS_UNROLL
  for (int v = 0; v < N; ++v) sums[v] = load(source + v * kLanesOf<T>);
}

template <class T, int N>
RVS_INLINE void store_block(T* destination, const VecOf<T> (&sums)[N]) {
  RVS_UNROLL
  for (int v = 0; v < N; ++v) store(destination + v * kLanesOf<T>, sums[v]);
}

template <class V, int N>
RVS_INLINE void store_positive_mask(Mask* destination, const V (&values)[N]) {
  constexpr int kBits = sizeof(V) / sizeof values[0][0], kPerMask = 64 / kBits;
  RVS_UNROLL
  for (int word = 0; word < N / kPerMask; ++word) {
    Mask mask = 0;
    RVS_UNROLL
    for (int v = 0; v < kPerMask; ++v)
      mask |= get_positive_mask(values[word * kPerMask + v]) << v * kBits;
    destination[word] = mask;
  }
}

template <class T, int N>
RVS_INLINE void add_row(T scale, const T* row, VecOf<T> (&sums)[N]) {
  row = launder(row);
  RVS_UNROLL
  for (int v = 0; v < N; ++v) sums[v] = madd(splat_as(scale), load(row + v * kLanesOf<T>), sums[v]);
}

// Adds factor(word, bit) times that unit's row, for each bit set in `mask(word)`.
template <class T, int N>
RVS_INLINE void add_rows(Size words, auto mask, auto factor, const T* rows, Size stride,
                         VecOf<T> (&sums)[N]) {
  const Size bytes = stride * sizeof(T);
  for (Size word = 0; word < words; ++word, rows += 64 * stride)
    for (Mask bits = mask(word); bits; bits &= bits - 1) {
      const Mask bit = unsigned(__builtin_ctzll(bits));
      const char* row = reinterpret_cast<const char*>(launder(rows)) + bit * bytes;
      add_row<T>(factor(word, bit), reinterpret_cast<const T*>(row), sums);
    }
}

}  // namespace rvs::RVS_ISA
