#include "scalars/decoder.hpp"

namespace constrain {
namespace {

constexpr std::string_view kEscapeLetters = "\"\\/bfnrt";
constexpr std::string_view kEscapedCharacters = "\"\\/\b\f\n\r\t";
constexpr char32_t kFirstHigh = 0xD800, kFirstLow = 0xDC00, kLastLow = 0xDFFF;
constexpr char32_t kLastControl = 0x1F, kDelete = 0x7F;

char32_t combine(char32_t high, char32_t low) {
  return 0x10000 + ((high - kFirstHigh) << 10) + (low - kFirstLow);
}

void append_unit(std::string& text, char32_t unit) {
  text += "\\u";
  for (int shift = 12; shift >= 0; shift -= 4) text += "0123456789abcdef"[unit >> shift & 15];
}

}  // namespace

void append_utf8(std::string& text, char32_t character) {
  static constexpr uint8_t kLead[] = {0, 0xC0, 0xE0, 0xF0};
  int following = static_cast<int>(utf8_length(character)) - 1;
  text += static_cast<char>(kLead[following] | character >> 6 * following);
  while (following-- > 0) text += static_cast<char>(0x80 | (character >> 6 * following & 63));
}

char32_t character_at(std::string_view text, size_t offset) {
  const auto lead = static_cast<uint8_t>(text[offset]);
  if (lead < 0x80) return lead;
  const int following = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  char32_t character = lead & 0x3F >> following;
  for (int index = 1; index <= following; ++index) {
    character = character << 6 | (text[offset + index] & 63);
  }
  return character;
}

char short_escape(char32_t character) {
  if (character >= 0x80) return 0;
  const size_t index = kEscapedCharacters.find(static_cast<char>(character));
  return index == std::string_view::npos ? 0 : kEscapeLetters[index];
}

Decoder::Result Decoder::feed_partial(uint8_t byte) {
  switch (mode_) {
    case Mode::kReady:
      return begin_utf8(byte);
    case Mode::kUtf8:
      if (byte >> 6 != 2 || !narrow(byte & 63, 6)) return Result::kDead;
      if (remaining_ > 0) return Result::kPending;
      mode_ = Mode::kReady;
      return Result::kRaw;
    case Mode::kEscape: {
      if (byte == 'u') {
        mode_ = Mode::kHex, first_ = 0, last_ = is_plain_ ? kDelete : 0xFFFF, remaining_ = 4;
        return Result::kPending;
      }
      const size_t index = kEscapeLetters.find(static_cast<char>(byte));
      if (index == std::string_view::npos || (is_plain_ && byte == '/')) return Result::kDead;
      mode_ = Mode::kReady, first_ = kEscapedCharacters[index];
      return Result::kShortEscape;
    }
    case Mode::kLowBackslash:
      mode_ = Mode::kLowU;
      return byte == '\\' ? Result::kPending : Result::kDead;
    case Mode::kLowU:
      mode_ = Mode::kLowHex;
      return byte == 'u' ? Result::kPending : Result::kDead;
    default:
      return feed_hex(byte);
  }
}

Decoder::Result Decoder::begin_utf8(uint8_t byte) {
  if (byte < 0xC2 || byte > 0xF4) return Result::kDead;
  static constexpr char32_t kShortest[] = {0, 0x80, 0x800, 0x10000};
  mode_ = Mode::kUtf8;
  remaining_ = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
  const char32_t block = static_cast<char32_t>(byte & 0x3F >> remaining_) << 6 * remaining_;
  first_ = std::max(block, kShortest[remaining_]);
  last_ = std::min<char32_t>(block + (1 << 6 * remaining_) - 1, kLastCharacter);
  if (byte == 0xED) last_ = kFirstHigh - 1;
  return Result::kPending;
}

Decoder::Result Decoder::feed_hex(uint8_t byte) {
  const uint8_t letter = byte | 0x20;
  const bool is_digit = byte >= '0' && byte <= '9';
  if (!is_digit && (letter < 'a' || letter > 'f')) return Result::kDead;
  if (!narrow(is_digit ? byte - '0' : letter - 'a' + 10, 4)) return Result::kDead;
  if (is_plain_ && first_ > kLastControl && last_ < kDelete) return Result::kDead;
  if (mode_ == Mode::kHex && first_ >= kFirstLow && last_ <= kLastLow) return Result::kDead;
  if (remaining_ > 0) return Result::kPending;
  if (mode_ == Mode::kLowHex) {
    first_ = combine(high_surrogate_, first_);
  } else if (first_ >= kFirstHigh && first_ < kFirstLow) {
    high_surrogate_ = static_cast<uint16_t>(first_);
    mode_ = Mode::kLowBackslash, first_ = kFirstLow, last_ = kLastLow, remaining_ = 4;
    return Result::kPending;
  }
  mode_ = Mode::kReady;
  return Result::kHexEscape;
}

bool Decoder::narrow(uint32_t digit, int bits) {
  const int known = bits * remaining_--;
  const char32_t block = first_ >> known << known | digit << (known - bits);
  first_ = std::max(first_, block);
  last_ = std::min<char32_t>(last_, block + (1 << (known - bits)) - 1);
  return first_ <= last_;
}

std::string Decoder::pending_utf8() const {
  std::string bytes;
  if (mode_ == Mode::kUtf8) append_utf8(bytes, first_), bytes.resize(bytes.size() - remaining_);
  return bytes;
}

SmallVector<CharacterRange, 3> Decoder::candidates() const {
  SmallVector<CharacterRange, 3> ranges;
  const auto add = [&](char32_t first, char32_t last) {
    if (first <= last) ranges.push_back({first, last});
  };
  if (mode_ == Mode::kUtf8) {
    add(first_, last_);
  } else if (is_plain_ && mode_ == Mode::kEscape) {
    add(0, kLastControl), add('"', '"'), add('\\', '\\'), add(kDelete, kDelete);
  } else if (is_plain_) {
    add(first_, std::min(last_, kLastControl)), add(kDelete, last_);
  } else if (mode_ > Mode::kHex) {
    add(combine(high_surrogate_, first_), combine(high_surrogate_, last_));
  } else {
    const char32_t first = mode_ == Mode::kHex ? first_ : 0;
    const char32_t last = mode_ == Mode::kHex ? last_ : 0xFFFF;
    add(first, std::min<char32_t>(last, kFirstHigh - 1));
    add(std::max<char32_t>(first, kLastLow + 1), last);
    if (first < kFirstLow && last >= kFirstHigh) {
      add(combine(std::max(first, kFirstHigh), kFirstLow),
          combine(std::min<char32_t>(last, kFirstLow - 1), kLastLow));
    }
  }
  return ranges;
}

void Decoder::spell(char32_t character, bool escaped, std::string& text) const {
  const size_t start = text.size();
  if (mode_ == Mode::kUtf8 || (mode_ == Mode::kReady && !escaped)) {
    append_utf8(text, character);
    if (pending()) text.erase(start, utf8_length(character) - remaining_);
    return;
  }
  if (mode_ <= Mode::kEscape && character != '/' && short_escape(character)) {
    text += {'\\', short_escape(character)};
  } else if (character < 0x10000) {
    append_unit(text, character);
  } else {
    append_unit(text, kFirstHigh + ((character - 0x10000) >> 10));
    append_unit(text, kFirstLow + (character & 0x3FF));
  }
  const size_t written[] = {0, 0, 1, 6u - remaining_, 6, 7, 12u - remaining_};
  text.erase(start, written[static_cast<int>(mode_)]);
}

uint64_t Decoder::identity() const {
  const uint64_t mode = (escaping() && is_plain_) << 3 | static_cast<uint64_t>(mode_);
  if (mode_ == Mode::kReady || mode_ == Mode::kEscape) return mode;
  const uint64_t high = mode_ > Mode::kHex ? high_surrogate_ : 0;
  return high << 32 | first_ << 8 | remaining_ << 4 | mode;
}

uint64_t Decoder::syntax() const {
  if (mode_ == Mode::kReady || mode_ == Mode::kEscape || (escaping() && is_plain_))
    return identity();
  const char32_t within = (1 << (mode_ == Mode::kUtf8 ? 6 : 4) * remaining_) - 1;
  const bool surrogates = mode_ == Mode::kHex && first_ < kFirstLow && last_ >= kFirstHigh;
  return uint64_t{last_ & within} << 32 | (first_ & within) << 8 | surrogates << 7 |
         remaining_ << 4 | static_cast<uint64_t>(mode_);
}

}  // namespace constrain
