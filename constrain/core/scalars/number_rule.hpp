// A set of numbers, and which prefixes of a JSON number can still end in it.
//
// A prefix and a choice of format (how many digits, which exponent) fix an interval of evenly
// spaced values, so each question is a little decimal arithmetic, and nothing is unrolled.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "support/ban.hpp"
#include "support/basics.hpp"
#include "support/key.hpp"

namespace constrain {

// The positive number 0.digits times ten to the exponent. Its first and last digits are not 0.
struct Decimal {
  std::string digits;
  int exponent;
};

struct Interval {
  Decimal low, high;
};

// The number factor times ten to the exponent. The factor is below 10^18 and does not end in 0.
struct Modulus {
  uint64_t factor;
  int exponent;
};

// The values that one style of spelling may have. The intervals are sorted magnitudes.
struct NumberRanges {
  std::vector<Interval> positive, negative;
  bool zero;
};

// Whether `text` may grow by `byte`, as far as syntax goes.
bool continues_number(std::string_view text, uint8_t byte);
// The double that a complete number parses to.
double parse_number(const std::string& text);

class NumberRule {
 public:
  // A text with many endings has a million of at most this many bytes, a point and six digits.
  static constexpr int64_t kCountingBytes = 7;
  using IsUsed = std::function<bool(double)>;

  // `whole` is for spellings with neither a point nor an exponent, `real` for the others.
  NumberRule(NumberRanges whole, NumberRanges real, bool exponents, int whole_digits,
             std::optional<Modulus> multiple, std::vector<Modulus> non_multiples);

  // What building it took, in the steps of `Effort`.
  int64_t steps() const { return steps_; }
  bool empty() const { return !shortest_; }
  const std::string& shortest() const { return *shortest_; }

  // Each takes a text that is well formed so far.
  bool accepts(std::string_view text) const;
  bool live(std::string_view text) const;
  // For a byte that cannot follow the text. A number that has run to a cap is blamed on the cap,
  // whatever the byte is.
  Ban why_refused(std::string_view text, uint8_t byte) const;
  // Up to `wanted` endings that give different values, short ones first. The search adds to
  // `steps`.
  std::vector<std::string> endings(std::string_view text, size_t wanted,
                                   int64_t* steps = nullptr) const;
  bool has_many_endings(std::string_view text) const;
  // A short ending whose value is not used, where at most `used` values are.
  std::optional<std::string> unused_ending(std::string_view text, size_t used,
                                           const IsUsed& is_used) const;

  // Adds all that decides which endings the text has.
  void describe(std::string_view text, Key& key) const;

 private:
  friend class NumberSearch;
  using Spans = std::vector<std::pair<int64_t, int64_t>>;

  void list_small_integers();
  std::optional<std::string> unused_small_integer(std::string_view text,
                                                  const IsUsed& is_used) const;

  uint64_t identity_ = new_identity();
  NumberRanges whole_, real_;
  bool exponents_;
  int whole_digits_;
  std::optional<Modulus> multiple_;
  std::vector<Modulus> non_multiples_;
  std::optional<std::string> shortest_;
  int64_t steps_ = 0;
  // The whole numbers that a double holds exactly, as magnitudes: positive ones, then negative.
  std::array<Spans, 2> small_integers_;
  int64_t small_step_ = 1;
  bool only_integers_ = false, only_small_integers_ = false;
};

}  // namespace constrain
