// Bitmasks onto logits in host memory, with any strides.
#include <nanobind/ndarray.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "bindings/bindings.hpp"

#if defined(__x86_64__) && defined(__GNUC__) && !defined(_MSC_VER)
#define CONSTRAIN_AVX2 __attribute__((target("avx2")))
#include <immintrin.h>
#endif

namespace constrain {
namespace {

constexpr uint32_t kAllAllowed = ~uint32_t{0};

template <typename Bits>
void mask_words(Bits* logits, int64_t stride, const uint32_t* mask, int64_t words, Bits banned) {
  for (int64_t index = 0; index < words; ++index) {
    const uint32_t word = mask[index];
    if (word == kAllAllowed) continue;
    Bits* block = logits + index * 32 * stride;
    if (word == 0 && stride == 1) {
      std::fill_n(block, 32, banned);
      continue;
    }
    for (int bit = 0; bit < 32; ++bit) {
      // Arithmetic, because a branch on these bits is unpredictable.
      const Bits keep = static_cast<Bits>(Bits{0} - static_cast<Bits>((word >> bit) & 1));
      Bits& logit = block[bit * stride];
      logit = static_cast<Bits>((logit & keep) | (banned & ~keep));
    }
  }
}

#ifdef CONSTRAIN_AVX2

constexpr int kGroupWords = 8;  // As many words of a mask as one AVX2 register holds.
// Far enough ahead for memory to answer, and near enough for the answer to stay in the cache.
constexpr int kPrefetchBytes = 2048;

bool has_avx2() {
  static const bool supported = __builtin_cpu_supports("avx2");
  return supported;
}

template <typename Bits>
CONSTRAIN_AVX2 __m256i broadcast(Bits value) {
  if constexpr (sizeof(Bits) == 2) return _mm256_set1_epi16(static_cast<int16_t>(value));
  if constexpr (sizeof(Bits) == 4) return _mm256_set1_epi32(static_cast<int32_t>(value));
  return _mm256_set1_epi64x(static_cast<int64_t>(value));
}

// All ones in lane i where bit i of `word` is clear.
template <typename Bits>
CONSTRAIN_AVX2 __m256i banned_lanes(uint32_t word) {
  const __m256i copies = broadcast(static_cast<Bits>(word));
  const __m256i zero = _mm256_setzero_si256();
  if constexpr (sizeof(Bits) == 2) {
    const __m256i bits = _mm256_setr_epi16(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096,
                                           8192, 16384, INT16_MIN);
    return _mm256_cmpeq_epi16(_mm256_and_si256(copies, bits), zero);
  } else if constexpr (sizeof(Bits) == 4) {
    const __m256i bits = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
    return _mm256_cmpeq_epi32(_mm256_and_si256(copies, bits), zero);
  } else {
    return _mm256_cmpeq_epi64(_mm256_and_si256(copies, _mm256_setr_epi64x(1, 2, 4, 8)), zero);
  }
}

// `words` is a multiple of `kGroupWords`.
template <typename Bits>
CONSTRAIN_AVX2 void mask_words_avx2(Bits* logits, const uint32_t* mask, int64_t words,
                                    Bits banned) {
  constexpr int kLanes = 32 / sizeof(Bits);
  const __m256i fill = broadcast(banned);
  // Branching once for each word would be unpredictable, so decide for eight at a time.
  for (int64_t start = 0; start < words; start += kGroupWords) {
    const __m256i group = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(mask + start));
    if (_mm256_testc_si256(group, _mm256_set1_epi32(-1))) continue;
    auto* out = reinterpret_cast<__m256i*>(logits + start * 32);
    if (_mm256_testz_si256(group, group)) {
      for (int part = 0; part < kGroupWords * 32 / kLanes; ++part) _mm256_storeu_si256(out++, fill);
      continue;
    }
    for (int index = 0; index < kGroupWords; ++index) {
      const uint32_t word = mask[start + index];
      for (int part = 0; part < 32 / kLanes; ++part, ++out) {
        const uintptr_t ahead = reinterpret_cast<uintptr_t>(out) + kPrefetchBytes;
        if (part % 2 == 0) __builtin_prefetch(reinterpret_cast<const void*>(ahead));
        const __m256i lanes = banned_lanes<Bits>(word >> (part * kLanes));
        _mm256_storeu_si256(out, _mm256_blendv_epi8(_mm256_loadu_si256(out), fill, lanes));
      }
    }
  }
}

#endif

// Logits are handled as unsigned integers of their size, so one loop serves both 16-bit formats
// and allowed values keep their exact bits. `stride` counts elements and may be negative.
template <typename Bits>
void mask_row(Bits* logits, int64_t width, int64_t stride, const uint32_t* mask, int64_t words,
              Bits banned, [[maybe_unused]] bool allow_simd) {
  const int64_t whole_words = std::min(width / 32, words);
  int64_t done = 0;
#ifdef CONSTRAIN_AVX2
  if (allow_simd && stride == 1 && has_avx2()) {
    done = whole_words - whole_words % kGroupWords;
    mask_words_avx2(logits, mask, done, banned);
  }
#endif
  mask_words(logits + done * 32 * stride, stride, mask + done, whole_words - done, banned);
  for (int64_t token = whole_words * 32; token < width; ++token) {
    const bool allowed = token / 32 < words && ((mask[token / 32] >> (token % 32)) & 1);
    if (!allowed) logits[token * stride] = banned;
  }
}

using Logits = nb::ndarray<nb::ndim<2>, nb::device::cpu>;
using Mask = nb::ndarray<const int32_t, nb::ndim<2>, nb::device::cpu>;
using Rows = std::optional<std::vector<int64_t>>;

template <typename Bits>
void mask_rows(const Logits& logits, const Mask& mask, const Rows& rows, Bits banned, bool simd) {
  const auto count = static_cast<int64_t>(rows ? rows->size() : logits.shape(0));
  const auto* words = reinterpret_cast<const uint32_t*>(mask.data());
  nb::gil_scoped_release release;
  for (int64_t index = 0; index < count; ++index) {
    const int64_t row = rows ? (*rows)[index] : index;
    mask_row(static_cast<Bits*>(logits.data()) + row * logits.stride(0),
             static_cast<int64_t>(logits.shape(1)), logits.stride(1), words + row * mask.stride(0),
             static_cast<int64_t>(mask.shape(1)), banned, simd);
  }
}

void mask_logits(const Logits& logits, const Mask& mask, const Rows& rows, bool simd) {
  if (mask.size() > 0 && mask.shape(1) > 1 && mask.stride(1) != 1) {
    throw nb::value_error("the words of a mask row must be contiguous");
  }
  const size_t height = std::min(logits.shape(0), mask.shape(0));
  const auto exists = [&](int64_t row) { return row >= 0 && static_cast<size_t>(row) < height; };
  if (rows ? !std::all_of(rows->begin(), rows->end(), exists) : height < logits.shape(0)) {
    throw nb::index_error("a row is missing from the logits or the mask");
  }
  const auto is = [&](nb::dlpack::dtype_code code, uint8_t bits) {
    return logits.dtype() == nb::dlpack::dtype{static_cast<uint8_t>(code), bits, 1};
  };
  // Each constant is minus infinity in its format.
  if (is(nb::dlpack::dtype_code::Float, 32)) {
    mask_rows<uint32_t>(logits, mask, rows, 0xFF800000, simd);
  } else if (is(nb::dlpack::dtype_code::Bfloat, 16)) {
    mask_rows<uint16_t>(logits, mask, rows, 0xFF80, simd);
  } else if (is(nb::dlpack::dtype_code::Float, 16)) {
    mask_rows<uint16_t>(logits, mask, rows, 0xFC00, simd);
  } else if (is(nb::dlpack::dtype_code::Float, 64)) {
    mask_rows<uint64_t>(logits, mask, rows, 0xFFF0000000000000, simd);
  } else {
    throw nb::type_error("logits must be float16, bfloat16, float32 or float64");
  }
}

}  // namespace

void bind_logits(nb::module_& module) {
  // Without `noconvert`, nanobind could mask a converted copy and leave the logits as they were.
  module.def("mask_logits", &mask_logits, nb::arg("logits").noconvert(),
             nb::arg("mask").noconvert(), nb::arg("rows").none() = nb::none(),
             nb::arg("simd") = true);
}

}  // namespace constrain
