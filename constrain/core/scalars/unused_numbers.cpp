// Finds a number that a unique array does not have yet. A mask asks this for each token of digits,
// so the usual cases count through machine integers instead of searching through decimal formats.
#include "scalars/number_rule.hpp"

namespace constrain {
namespace {

// Integers of up to 15 digits are exact as doubles, so two spellings are two values.
constexpr int kSmallDigits = 15;
constexpr int64_t kSmallEnd = 1'000'000'000'000'000;
// Six digits and a point are `NumberRule::kCountingBytes`.
constexpr int64_t kCountingEnd = 1'000'000;

bool is_whole(std::string_view text) { return text.find_first_of(".eE") == std::string_view::npos; }

// A whole decimal as an integer, which saturates at `kSmallEnd`.
int64_t integer_of(const Decimal& decimal) {
  if (decimal.exponent > kSmallDigits) return kSmallEnd;
  std::string digits = decimal.digits;
  digits.resize(decimal.exponent, '0');
  return std::stoll(digits);
}

bool is_one_integer(const Interval& interval) {
  const auto& [low, high] = interval;
  return low.digits == high.digits && low.exponent == high.exponent &&
         static_cast<int>(low.digits.size()) <= low.exponent;
}

}  // namespace

void NumberRule::list_small_integers() {
  const auto all_integers = [](const std::vector<Interval>& intervals) {
    return std::all_of(intervals.begin(), intervals.end(), is_one_integer);
  };
  if (!non_multiples_.empty() || !all_integers(real_.positive) || !all_integers(real_.negative)) {
    return;
  }
  if (multiple_) {
    if (multiple_->exponent < 0) return;
    const std::string factor = std::to_string(multiple_->factor);
    small_step_ = integer_of({factor, static_cast<int>(factor.size()) + multiple_->exponent});
  }
  only_integers_ = true;
  only_small_integers_ = !exponents_;
  for (const bool negative : {false, true}) {
    for (const Interval& interval : negative ? whole_.negative : whole_.positive) {
      const int64_t high = integer_of(interval.high);
      only_small_integers_ &= high < kSmallEnd;
      small_integers_[negative].emplace_back(integer_of(interval.low), high);
    }
  }
}

std::optional<std::string> NumberRule::unused_small_integer(std::string_view text,
                                                            const IsUsed& is_used) const {
  const bool has_sign = starts_with(text, "-");
  const std::string_view digits = text.substr(has_sign);
  if (digits.size() > kSmallDigits) return std::nullopt;
  if ((text.empty() || text == "0") && whole_.zero && !is_used(0)) return text.empty() ? "0" : "";
  int64_t prefix = 0;
  for (const char digit : digits) prefix = 10 * prefix + (digit - '0');
  if (prefix == 0 && !digits.empty()) return std::nullopt;

  for (const bool negative : {false, true}) {
    const Spans& spans = small_integers_[negative];
    if (spans.empty() || (!text.empty() && negative != has_sign)) continue;
    const int64_t highest = std::min(spans.back().second, kSmallEnd - 1);
    // The numbers of each length that begin with the digits.
    int64_t first = digits.empty() ? 1 : prefix, last = digits.empty() ? 9 : prefix;
    for (; first <= highest; first *= 10, last = 10 * last + 9) {
      auto span = std::partition_point(spans.begin(), spans.end(),
                                       [&](const auto& one) { return one.second < first; });
      for (; span != spans.end() && span->first <= last; ++span) {
        int64_t value = std::max(first, span->first);
        if (small_step_ > 1) value += (small_step_ - value % small_step_) % small_step_;
        for (; value <= std::min({last, span->second, highest}); value += small_step_) {
          const int64_t number = negative ? -value : value;
          if (!is_used(static_cast<double>(number)))
            return std::to_string(number).substr(text.size());
        }
      }
    }
  }
  return std::nullopt;
}

bool NumberRule::has_many_endings(std::string_view text) const {
  const NumberRanges& ranges = only_integers_ ? whole_ : real_;
  const size_t intervals = (starts_with(text, "-") ? ranges.negative : ranges.positive).size();
  // With more digits, some of the endings could parse to the same double.
  const bool is_short = text.size() + kCountingBytes <= kSmallDigits;
  if (multiple_ || !non_multiples_.empty() || intervals != 1 || !is_short) return false;
  std::string stem(text);
  if (!only_integers_ && is_whole(text)) stem += '.';
  if (stem.find_first_of("eE") != std::string::npos || (only_integers_ && !is_whole(text)) ||
      text.empty() || text == "-" || !continues_number(stem, '0')) {
    return false;
  }
  return accepts(stem + "000001") && accepts(stem + "999999");
}

std::optional<std::string> NumberRule::unused_ending(std::string_view text, size_t used,
                                                     const IsUsed& is_used) const {
  // "-0.0" is the one value that no whole spelling with the same start has.
  const bool may_be_signed_zero = real_.zero && (text == "-" || text == "-0");
  if (only_integers_ && is_whole(text)) {
    if (auto ending = unused_small_integer(text, is_used)) return ending;
    if (only_small_integers_ && !may_be_signed_zero) return std::nullopt;
  }
  const std::string start(text);
  for (size_t wanted = 1;; wanted *= 4) {
    const std::vector<std::string> found = endings(text, wanted);
    for (const std::string& ending : found) {
      if (!is_used(parse_number(start + ending))) return ending;
    }
    if (wanted == 1 && has_many_endings(text)) {
      const std::string point = is_whole(text) ? "." : "";
      for (int64_t count = 1; count < kCountingEnd; ++count) {
        const std::string ending = point + std::to_string(kCountingEnd + count).substr(1);
        if (!is_used(parse_number(start + ending))) return ending;
      }
    }
    if (found.size() < wanted || wanted > used) return std::nullopt;
  }
}

}  // namespace constrain
