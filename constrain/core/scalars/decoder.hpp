// Turns the bytes of a JSON string into characters: well-formed UTF-8, escapes, surrogate pairs.
// Between the bytes of one character it knows which characters may still result, so that an
// automaton over characters can reject the first byte that leads nowhere.
#pragma once

#include "support/basics.hpp"
#include "support/small_vector.hpp"

namespace constrain {

constexpr char32_t kLastCharacter = 0x10FFFF;

struct CharacterRange {
  char32_t first, last;
};

void append_utf8(std::string& text, char32_t character);
char32_t character_at(std::string_view text, size_t offset);
inline uint32_t utf8_length(char32_t character) {
  return character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
}

// The letter after the backslash in a two-character escape, or 0 where there is none.
char short_escape(char32_t character);
inline bool must_escape(char32_t character) {
  return character < 0x20 || character == '"' || character == '\\';
}

// How a string is written. A bare one has neither escapes nor a closing quote. A plain one escapes
// only what has to be: a quote, a backslash and the control characters.
enum Quoting : uint8_t { kBare, kEscaped, kPlain };

class Decoder {
 public:
  enum class Result : uint8_t { kDead, kPending, kRaw, kShortEscape, kHexEscape, kClosed };

  Result feed(uint8_t byte, Quoting quoted = kBare) {
    if (mode_ != Mode::kReady || byte >= 0x80) return feed_partial(byte);
    if (quoted && must_escape(byte)) {
      if (byte != '\\') return byte == '"' ? Result::kClosed : Result::kDead;
      mode_ = Mode::kEscape, is_plain_ = quoted == kPlain;
      return Result::kPending;
    }
    first_ = byte;
    return Result::kRaw;
  }

  // The character that the last byte completed.
  char32_t character() const { return first_; }
  bool pending() const { return mode_ != Mode::kReady; }
  bool escaping() const { return mode_ > Mode::kUtf8; }
  // Whether a two-character escape is still possible.
  bool after_backslash() const { return mode_ == Mode::kEscape; }

  // The bytes so far of a character in UTF-8.
  std::string pending_utf8() const;
  // The characters that the pending bytes may still become.
  SmallVector<CharacterRange, 3> candidates() const;
  // Appends the bytes that make `character`, one of the candidates if bytes are pending.
  void spell(char32_t character, bool escaped, std::string& text) const;

  // Equal for decoders in the same state.
  uint64_t identity() const;
  // Equal for decoders that take the same bytes, whatever character results.
  uint64_t syntax() const;

 private:
  enum class Mode : uint8_t { kReady, kUtf8, kEscape, kHex, kLowBackslash, kLowU, kLowHex };

  Result feed_partial(uint8_t byte);
  Result begin_utf8(uint8_t byte);
  Result feed_hex(uint8_t byte);
  bool narrow(uint32_t digit, int bits);

  // The range that is still possible: of characters in UTF-8, of 16-bit units in an escape.
  char32_t first_ = 0, last_ = 0;
  uint16_t high_surrogate_ = 0;
  Mode mode_ = Mode::kReady;
  uint8_t remaining_ = 0;
  bool is_plain_ = false;  // Of an escape.
};

}  // namespace constrain
