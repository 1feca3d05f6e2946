#include "scalars/number_rule.hpp"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <set>

#include "support/characters.hpp"

namespace constrain {
namespace {

constexpr int kFractionDigits = 24;  // Room for the 17 digits of a double after some leading zeros.
constexpr int kExponentDigits = 3;   // Doubles end at 1e308.
// Decimals of up to 15 digits survive a trip through a double, and 17 can name every double.
constexpr int kSafeDigits = 15, kDoubleDigits = 17;
// How many neighbours of an excluded value are tried before a format is given up.
constexpr size_t kAttempts = 128;
// At most so many decimals of 17 digits parse to one double.
constexpr size_t kNeighbours = 32;
// The search for a rule's first number may take a second or so.
constexpr int64_t kMostSteps = 40'000'000;

int length_of(std::string_view text) { return static_cast<int>(text.size()); }

struct Prefix {
  explicit Prefix(std::string_view text) {
    for (const char byte : text) {
      if (byte == '.') {
        point = true;
      } else if (byte == 'e' || byte == 'E') {
        has_exponent = true;
      } else if (has_exponent) {
        if (is_digit(byte)) exponent = 10 * exponent + (byte - '0'), ++exponent_digits;
        if (!is_digit(byte)) exponent_sign = byte;
      } else if (byte == '-') {
        negative = true;
      } else {
        digits += byte;
        whole_digits += !point;
      }
    }
    leading_zeros = static_cast<int>(std::min(digits.find_first_not_of('0'), digits.size()));
  }
  int fraction_digits() const { return length_of(digits) - whole_digits; }
  bool is_zero() const { return leading_zeros == length_of(digits); }

  std::string digits;  // Before and after the point.
  int whole_digits = 0, leading_zeros = 0, exponent = 0, exponent_digits = 0;
  bool negative = false, point = false, has_exponent = false;
  char exponent_sign = 0;
};

// Compares 0.digits times ten to the exponent, which may have zeros at either end, with `bound`.
int compare(std::string_view digits, int exponent, const Decimal& bound) {
  const size_t first = digits.find_first_not_of('0');
  if (first == std::string_view::npos) return -1;
  exponent -= static_cast<int>(first);
  if (exponent != bound.exponent) return exponent - bound.exponent;
  return digits.substr(first, digits.find_last_not_of('0') + 1 - first).compare(bound.digits);
}

uint64_t remainder(std::string_view digits, uint64_t divisor) {
  uint64_t rest = 0;
  for (const char digit : digits) rest = (10 * rest + (digit - '0')) % divisor;
  return rest;
}

// Adds `amount` times ten to `shift`. Returns false if the sum needs more digits.
bool add(std::string& digits, uint64_t amount, int shift = 0) {
  for (size_t index = digits.size() - shift; index-- > 0 && amount > 0;) {
    amount += digits[index] - '0';
    digits[index] = static_cast<char>('0' + amount % 10);
    amount /= 10;
  }
  return amount == 0;
}

// In units of ten to `unit`, which is no finer than the modulus, how far apart its multiples lie.
uint64_t spacing(Modulus modulus, int unit) {
  for (int power = modulus.exponent; power < unit && std::gcd(modulus.factor, 10) > 1; ++power) {
    modulus.factor /= std::gcd(modulus.factor, 10);
  }
  return modulus.factor;
}

bool is_multiple(std::string_view digits, int unit, Modulus modulus) {
  while (!digits.empty() && digits.back() == '0') digits.remove_suffix(1), ++unit;
  return digits.empty() ||
         (unit >= modulus.exponent && remainder(digits, spacing(modulus, unit)) == 0);
}

// Whether the digits are the shortest spelling of the double that they parse to.
bool survives_double(std::string_view digits, int unit) {
  while (digits.back() == '0') digits.remove_suffix(1), ++unit;
  digits.remove_prefix(digits.find_first_not_of('0'));
  if (length_of(digits) <= kSafeDigits) return true;
  const double value = parse_number(std::string(digits) + 'e' + std::to_string(unit));
  for (int precision = kSafeDigits;; ++precision) {
    char printed[40];
    std::snprintf(printed, sizeof printed, "%.*e", precision - 1, value);
    if (std::strtod(printed, nullptr) != value) continue;
    std::string shortest(printed, std::strchr(printed, 'e'));
    shortest.erase(1, shortest.size() - precision);
    return shortest == digits;
  }
}

}  // namespace

// Finds the numbers of a rule that begin with a prefix. Each search calls `found(format, digits)`
// for one after another, and stops with true when that does.
class NumberSearch {
 public:
  struct Format {
    int whole_digits, fraction_digits;
    bool scientific = false;
    int exponent = 0, exponent_digits = 0;
    bool negative_exponent = false;
  };

  NumberSearch(const NumberRule& rule, std::string_view text, size_t wanted = 0,
               int64_t* steps = nullptr)
      : rule_(rule),
        prefix_(text),
        attempts_(kAttempts + kNeighbours * wanted),
        distinct_(wanted > 1),
        steps_(steps) {}

  bool accepts() const {
    if (prefix_.digits.empty() || (prefix_.point && prefix_.fraction_digits() == 0) ||
        (prefix_.has_exponent && (prefix_.exponent_digits == 0 || !may_be_scientific())) ||
        prefix_.whole_digits > rule_.whole_digits_) {
      return false;
    }
    const int exponent = prefix_.exponent_sign == '-' ? -prefix_.exponent : prefix_.exponent;
    return scan({prefix_.whole_digits, prefix_.fraction_digits(), prefix_.has_exponent, exponent},
                [](const Format&, std::string_view) { return true; });
  }

  template <typename Found>
  bool whole(Found found) const {
    if (prefix_.point || prefix_.has_exponent) return false;
    const auto [first, last] = whole_digit_counts(rule_.whole_);
    for (int count = first; count <= last; ++count) {
      if (scan({count, 0}, found)) return true;
    }
    return false;
  }

  template <typename Found>
  bool fractional(Found found) const {
    if (prefix_.has_exponent) return false;
    const auto [first, last] = whole_digit_counts(rule_.real_);
    for (int count = first; count <= last; ++count) {
      if (scan_fractions({count, std::max(1, prefix_.fraction_digits())}, found)) return true;
    }
    return false;
  }

  template <typename Found>
  bool scientific(Found found) const {
    const std::vector<Interval>& intervals = side(rule_.real_);
    if (!may_be_scientific() || intervals.empty()) return false;
    const int lowest = intervals.front().low.exponent - 1;
    const int highest = intervals.back().high.exponent - 1;
    const bool signed_already = prefix_.exponent_sign || prefix_.exponent_digits > 0;
    int first = prefix_.exponent, count = 1;
    for (int width = prefix_.exponent_digits; width <= kExponentDigits;
         ++width, first *= 10, count *= 10) {
      for (const bool negative : {false, true}) {
        if (width == 0 || (signed_already && negative != (prefix_.exponent_sign == '-'))) continue;
        // A leading zero would only repeat an exponent of the width before.
        const int from = std::max(
            first == 0 && width > std::max(1, prefix_.exponent_digits) ? count / 10 : first,
            negative ? -highest : lowest);
        const int to = std::min(first + count - 1, negative ? -lowest : highest);
        for (int size = from; size <= to; ++size) {
          const int fraction = std::max<int>(prefix_.point, prefix_.fraction_digits());
          const Format format{1, fraction, true, negative ? -size : size, width, negative};
          if (prefix_.has_exponent ? scan(format, found) : scan_fractions(format, found)) {
            return true;
          }
        }
      }
    }
    return false;
  }

  std::string spell(const Format& format, std::string_view digits) const {
    std::string text(digits);
    text.resize(format.whole_digits + format.fraction_digits, '0');
    if (format.fraction_digits > 0) text.insert(format.whole_digits, ".");
    if (prefix_.negative) text.insert(0, "-");
    if (!format.scientific) return text;
    const std::string size = std::to_string(std::abs(format.exponent));
    text += format.negative_exponent ? "e-" : prefix_.exponent_sign ? "e+" : "e";
    return text + std::string(format.exponent_digits - size.size(), '0') + size;
  }

 private:
  void spend(int digits) const {
    if (!steps_) return;
    *steps_ += (4 + digits / 4) * (1 + static_cast<int64_t>(rule_.non_multiples_.size()));
    if (*steps_ > kMostSteps) throw LimitError("the search for a valid number takes too long");
  }

  const std::vector<Interval>& side(const NumberRanges& ranges) const {
    return prefix_.negative ? ranges.negative : ranges.positive;
  }

  bool may_be_scientific() const {
    return rule_.exponents_ && prefix_.whole_digits == 1 && prefix_.leading_zeros == 0;
  }

  std::pair<int, int> whole_digit_counts(const NumberRanges& ranges) const {
    const int written = prefix_.whole_digits;
    if (prefix_.point || prefix_.leading_zeros > 0) return {written, written};
    if (side(ranges).empty()) return {1, 0};
    return {std::max(written, side(ranges).front().low.exponent),
            std::min(rule_.whole_digits_, side(ranges).back().high.exponent)};
  }

  // The first interval that is not wholly below the numbers that begin with the prefix.
  std::vector<Interval>::const_iterator first_interval(const std::vector<Interval>& intervals,
                                                       int magnitude) const {
    return std::partition_point(intervals.begin(), intervals.end(), [&](const Interval& interval) {
      return compare(prefix_.digits, magnitude, interval.high) > 0;
    });
  }

  // Scans the format, then ones with ever more digits after the point.
  template <typename Found>
  bool scan_fractions(Format format, Found found) const {
    const int magnitude = format.whole_digits + format.exponent;
    if (scan(format, found)) return true;
    const std::vector<Interval>& intervals = side(rule_.real_);
    const auto interval = first_interval(intervals, magnitude);
    std::string above = '0' + prefix_.digits;
    add(above, 1);
    if (interval == intervals.end() || compare(above, magnitude + 1, interval->low) <= 0) {
      return false;
    }
    int most = kFractionDigits;
    if (rule_.multiple_) most = std::min(most, format.exponent - rule_.multiple_->exponent);
    while (++format.fraction_digits <= most) {
      if (scan(format, found)) return true;
    }
    return false;
  }

  template <typename Found>
  bool scan(const Format& format, Found found) const {
    spend(0);
    const bool real = format.scientific || format.fraction_digits > 0;
    const NumberRanges& ranges = real ? rule_.real_ : rule_.whole_;
    if (prefix_.is_zero() && ranges.zero && (real || !prefix_.negative) && found(format, "")) {
      return true;
    }
    // The digits past `width` have to be zeros.
    const int magnitude = format.whole_digits + format.exponent;
    int width = format.whole_digits + format.fraction_digits;
    if (rule_.multiple_) width = std::min(width, magnitude - rule_.multiple_->exponent);
    const int significant = !real                           ? width
                            : rule_.multiple_               ? kSafeDigits
                            : !rule_.non_multiples_.empty() ? kDoubleDigits
                                                            : width;
    if (!prefix_.is_zero()) width = std::min(width, prefix_.leading_zeros + significant);
    if (width <= 0 || prefix_.digits.find_first_not_of('0', width) != std::string::npos) {
      return false;
    }
    const std::string_view fixed = std::string_view(prefix_.digits).substr(0, width);
    const int unit = magnitude - width;
    const uint64_t step = rule_.multiple_ ? spacing(*rule_.multiple_, unit) : 1;
    const int coarse = !distinct_ ? 0
                                  : std::max(0, width - prefix_.leading_zeros - kDoubleDigits -
                                                    length_of(std::to_string(step)) + 1);
    for (const Modulus modulus : rule_.non_multiples_) {
      if (is_multiple(std::to_string(step), unit, modulus)) return false;
    }

    const std::vector<Interval>& intervals = side(ranges);
    for (auto interval = first_interval(intervals, magnitude); interval != intervals.end();
         ++interval) {
      spend(width);
      std::string digits(fixed);
      digits.resize(width, '0');
      if (compare(digits, magnitude, interval->low) < 0) {
        if (interval->low.exponent > magnitude) return false;
        digits.assign(std::min(width, magnitude - interval->low.exponent), '0');
        digits += interval->low.digits;
        const bool cut = length_of(digits) > width;
        digits.resize(width, '0');
        if (!add(digits, cut) || !starts_with(digits, fixed)) return false;
      }
      uint64_t advance = step == 1 ? 0 : (step - remainder(digits, step)) % step;
      for (size_t attempt = 0; attempt < attempts_; ++attempt, advance = step) {
        spend(width);
        const int shift = attempt > 0 ? coarse : 0;
        if (!add(digits, advance, shift) || !starts_with(digits, fixed)) return false;
        if (compare(digits, magnitude, interval->high) > 0) break;
        if (permitted(digits, unit, real, significant) && found(format, digits)) return true;
      }
    }
    return false;
  }

  bool permitted(std::string_view digits, int unit, bool real, int significant) const {
    const size_t first = digits.find_first_not_of('0');
    if (static_cast<int>(digits.find_last_not_of('0') - first) >= significant) return false;
    for (const Modulus modulus : rule_.non_multiples_) {
      if (is_multiple(digits, unit, modulus)) return false;
    }
    // 2.00000000000000001 is no integer, but the double that it parses to is one.
    return !real || rule_.non_multiples_.empty() || survives_double(digits, unit);
  }

  const NumberRule& rule_;
  Prefix prefix_;
  size_t attempts_;
  bool distinct_;  // Whether numbers that parse to the same double are of no use.
  int64_t* steps_;
};

bool continues_number(std::string_view text, uint8_t byte) {
  if (text.empty()) return is_digit(byte) || byte == '-';
  const size_t exponent = text.find_first_of("eE");
  const size_t point = text.find('.');
  if (exponent != std::string_view::npos) {
    if (!is_digit(byte)) return (byte == '+' || byte == '-') && exponent + 1 == text.size();
    return text.size() - text.find_last_of("eE+-") <= kExponentDigits;
  }
  if (is_digit(byte)) {
    if (point != std::string_view::npos) return text.size() - point <= kFractionDigits;
    return text != "0" && text != "-0";
  }
  return is_digit(text.back()) &&
         (byte == 'e' || byte == 'E' || (byte == '.' && point == std::string_view::npos));
}

double parse_number(const std::string& text) {
  // Without a point, the locale cannot change how the text is read.
  const Prefix number(text);
  const int exponent = number.exponent_sign == '-' ? -number.exponent : number.exponent;
  const std::string plain =
      number.digits + 'e' + std::to_string(exponent - number.fraction_digits());
  const double size = std::strtod(plain.c_str(), nullptr);
  return number.negative && size != 0 ? -size : size;
}

NumberRule::NumberRule(NumberRanges whole, NumberRanges real, bool exponents, int whole_digits,
                       std::optional<Modulus> multiple, std::vector<Modulus> non_multiples)
    : whole_(std::move(whole)),
      real_(std::move(real)),
      exponents_(exponents),
      whole_digits_(whole_digits),
      multiple_(multiple),
      non_multiples_(std::move(non_multiples)) {
  if (!non_multiples_.empty()) whole_.zero = real_.zero = false;
  const std::vector<std::string> found = endings("", 1, &steps_);
  if (!found.empty()) shortest_ = found.front();
  list_small_integers();
}

bool NumberRule::accepts(std::string_view text) const {
  return NumberSearch(*this, text).accepts();
}

Ban NumberRule::why_refused(std::string_view text, uint8_t byte) const {
  const Prefix prefix(text);
  if (prefix.has_exponent) return Ban::kGrammar;
  if (!prefix.point) return prefix.whole_digits >= whole_digits_ ? Ban::kDigits : Ban::kGrammar;
  const int significant = length_of(prefix.digits) - prefix.leading_zeros + is_digit(byte);
  const bool is_full = prefix.fraction_digits() >= kFractionDigits || significant > kSafeDigits;
  return is_full ? Ban::kFraction : Ban::kGrammar;
}

bool NumberRule::live(std::string_view text) const {
  if (text == "-") {
    if (real_.zero) return true;
    if (whole_.negative.empty() && real_.negative.empty()) return false;
    for (char digit = '0'; digit <= '9'; ++digit) {
      if (live(std::string{'-', digit})) return true;
    }
    return false;
  }
  const NumberSearch search(*this, text);
  const auto any = [](const NumberSearch::Format&, std::string_view) { return true; };
  return search.whole(any) || search.fractional(any) || search.scientific(any);
}

std::vector<std::string> NumberRule::endings(std::string_view text, size_t wanted,
                                             int64_t* steps) const {
  if (wanted == 1 && text.empty() && shortest_) return {*shortest_};
  if (wanted == 1 && accepts(text)) return {""};
  std::vector<std::string> starts;
  for (char digit = '0'; digit <= '9'; ++digit) {
    if (text.empty()) starts.push_back({digit});
    if (text.empty() || text == "-") starts.push_back({'-', digit});
  }
  if (starts.empty()) starts.emplace_back(text);

  std::vector<std::string> numbers;
  for (const std::string& start : starts) {
    // Nothing is shorter than one more digit.
    if (wanted == 1 && !numbers.empty() && numbers.back().size() == text.size() + 1) break;
    const NumberSearch search(*this, start, wanted, steps);
    std::set<double> values;
    size_t goal = 0;
    const auto collect = [&](const NumberSearch::Format& format, std::string_view digits) {
      std::string number = search.spell(format, digits);
      if (wanted == 1 || values.insert(parse_number(number)).second) {
        numbers.push_back(std::move(number));
      }
      return numbers.size() >= goal;
    };
    goal = numbers.size() + wanted;
    if (search.whole(collect) && numbers.back().size() <= start.size() + 2) continue;
    goal = numbers.size() + wanted, search.fractional(collect);
    goal = numbers.size() + wanted, search.scientific(collect);
  }
  std::stable_sort(numbers.begin(), numbers.end(),
                   [](const auto& left, const auto& right) { return left.size() < right.size(); });
  std::vector<std::string> result;
  std::set<double> values;
  for (const std::string& number : numbers) {
    if (result.size() == wanted) break;
    if (wanted == 1 || values.insert(parse_number(number)).second) {
      result.push_back(number.substr(text.size()));
    }
  }
  return result;
}

void NumberRule::describe(std::string_view text, Key& key) const {
  const Prefix prefix(text);
  const auto& whole = prefix.negative ? whole_.negative : whole_.positive;
  const auto& real = prefix.negative ? real_.negative : real_.positive;
  const bool summary =
      whole.size() <= 1 && real.size() <= 1 && non_multiples_.empty() && !prefix.has_exponent;
  key.add(2 * identity_ + summary);
  if (!summary) return key.add_text(text);

  // Wherever the point ends up, the digits meet each bound's digits from the left.
  const std::string_view digits = std::string_view(prefix.digits).substr(prefix.leading_zeros);
  uint32_t orders = 0;
  for (const auto* intervals : {&whole, &real}) {
    if (intervals->empty()) continue;
    for (const Decimal* bound : {&intervals->front().low, &intervals->front().high}) {
      int order = 0;
      for (size_t index = 0; index < digits.size() && order == 0; ++index) {
        order = digits[index] - (index < bound->digits.size() ? bound->digits[index] : '0');
      }
      orders = 4 * orders + (order > 0 ? 2 : order == 0);
    }
  }
  // The sign has a fixed place, since each sign has its own number of bounds.
  const uint32_t flags = prefix.negative << 9 | prefix.point << 8 | orders;
  key.add_pair(flags << 16 | prefix.leading_zeros << 8 | prefix.fraction_digits(),
               prefix.whole_digits);
  if (multiple_) {
    const std::string_view stripped = digits.substr(0, digits.find_last_not_of('0') + 1);
    key.add(stripped.size(), remainder(stripped, multiple_->factor));
  }
}

}  // namespace constrain
