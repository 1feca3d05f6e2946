// A coarse set of characters, in two words. Most of ASCII has a bit for each character. The rare
// control characters share one, and their bits stand for blocks of the rest of Unicode.
#pragma once

#include "scalars/dfa.hpp"

namespace constrain::context_free {

class Outlook {
 public:
  // The bit of a character that a token leaves unfinished.
  static constexpr uint8_t kUnfinished = 1;

  static uint8_t bit_of(char32_t character) {
    if (character < 0x80) return character >= 32 || is_blank(character) ? character : 0;
    const auto block =
        std::upper_bound(kBlocks.begin(), kBlocks.end(), character) - kBlocks.begin();
    return static_cast<uint8_t>(block < 8 ? block + 1 : block + 6);
  }
  static bool is_ascii(uint8_t bit) { return bit == 0 || bit >= 32 || is_blank(bit); }
  static Outlook of(const CharacterSet& characters) {
    Outlook outlook;
    for (const CharacterRange range : characters) {
      for (char32_t character = range.first; character <= range.last;) {
        outlook.add(bit_of(character));
        const auto next = std::upper_bound(kBlocks.begin(), kBlocks.end(), character);
        if (next == kBlocks.end()) break;
        character = character < 0x80 ? character + 1 : *next;
      }
      if (range.last >= 0x80) outlook.add(kUnfinished);
    }
    return outlook;
  }

  static Outlook of_printable(const ByteSet& bytes) {
    Outlook outlook;
    outlook.words_ = {bytes.words[0] >> 32 << 32, bytes.words[1]};
    return outlook;
  }
  // All the characters that may begin with one of the bytes, and perhaps some more.
  static Outlook of_first_bytes(const ByteSet& bytes) {
    constexpr uint64_t kBlanks = 0x3E00, kControls = 0xFFFFFFFF & ~kBlanks;
    Outlook outlook = of_printable(bytes);
    outlook.words_[0] |= (bytes.words[0] & kBlanks) | ((bytes.words[0] & kControls) != 0);
    if (bytes.words[2] | bytes.words[3]) outlook.words_[0] |= kControls & ~uint64_t{1};
    return outlook;
  }

  void add(uint8_t bit) { words_[bit >> 6] |= uint64_t{1} << (bit & 63); }
  bool has(uint8_t bit) const { return words_[bit >> 6] >> (bit & 63) & 1; }
  bool empty() const { return (words_[0] | words_[1]) == 0; }
  void remove(uint8_t bit) { words_[bit >> 6] &= ~(uint64_t{1} << (bit & 63)); }
  bool has_at_most(int bits) const {
    for (uint64_t word : words_) {
      for (; word != 0 && bits >= 0; word &= word - 1) --bits;
    }
    return bits >= 0;
  }
  template <typename Visit>
  void each(Visit visit) const {
    ByteSet{{words_[0], words_[1]}}.each(visit);
  }
  bool meets(const Outlook& other) const {
    return ((words_[0] & other.words_[0]) | (words_[1] & other.words_[1])) != 0;
  }
  bool includes(const Outlook& other) const {
    return ((other.words_[0] & ~words_[0]) | (other.words_[1] & ~words_[1])) == 0;
  }
  // Returns whether it grew.
  bool unite(const Outlook& other) {
    const std::array<uint64_t, 2> before = words_;
    words_[0] |= other.words_[0], words_[1] |= other.words_[1];
    return before != words_;
  }

 private:
  static bool is_blank(char32_t character) { return character >= '\t' && character <= '\r'; }

  // Where the blocks begin. The scripts that have many tokens, and only letters, get their own.
  static constexpr std::array<char32_t, 25> kBlocks = {
      0x80,   0xC0,   0xD7,   0xD8,   0xF7,   0xF8,   0x2C0, 0x3AC,  0x3F0,
      0x480,  0x620,  0x660,  0x670,  0x6D4,  0xE00,  0xE80, 0x2000, 0x2030,
      0x3041, 0x3097, 0x30A1, 0x30FB, 0x4E00, 0xA000, 0xD7A4};

  std::array<uint64_t, 2> words_{};
};

}  // namespace constrain::context_free
