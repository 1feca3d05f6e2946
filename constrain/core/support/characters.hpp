// Kinds of bytes. Every byte beyond ASCII counts as a part of a letter.
#pragma once

#include <cstdint>

namespace constrain {

inline bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
inline bool is_capital(char byte) { return byte >= 'A' && byte <= 'Z'; }
inline char folded(char byte) { return is_capital(byte) ? static_cast<char>(byte + 32) : byte; }
inline bool is_letter(char byte) {
  return static_cast<uint8_t>(byte) >= 0x80 || (folded(byte) >= 'a' && folded(byte) <= 'z');
}
inline bool is_word_byte(char byte) { return is_letter(byte) || is_digit(byte); }
inline bool is_blank(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

}  // namespace constrain
