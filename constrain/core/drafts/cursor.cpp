#include "drafts/cursor.hpp"

#include "support/characters.hpp"

namespace constrain {
namespace {

constexpr size_t kDeepest = 64;

}  // namespace

void Cursor::read(std::string_view text, Listener& listener) {
  for (; end < text.size(); ++end) {
    const char byte = text[end];
    if (lexeme == Lexeme::kEscape) {
      lexeme = Lexeme::kString;
    } else if (lexeme == Lexeme::kString) {
      if (byte == '\\') lexeme = Lexeme::kEscape;
      if (byte == '"') end_scalar(text, end + 1, listener);
      if (byte == '\n') give_up();
    } else if (lexeme == Lexeme::kNone ||
               !(is_word_byte(byte) || byte == '.' || byte == '-' || byte == '+')) {
      if (lexeme != Lexeme::kNone) end_scalar(text, end, listener);
      if (!is_active && byte != '{') continue;
      if (!is_active) is_active = true, gap_start = start = end;
      if (is_blank(byte)) {
        start = end + 1;
      } else {
        begin_lexeme(text, listener);
      }
    }
  }
}

void Cursor::begin_lexeme(std::string_view text, Listener& listener) {
  const char byte = text[end];
  const bool closes = byte == '}' || byte == ']';
  if (last == Last::kBracket) {
    Level& own = *(levels.end() - 1);
    own.gap_start = gap_start, own.gap_size = end - gap_start;
  }
  if (!closes && (byte == '"' || !expects_key()))
    listener.gap(*this, text.substr(gap_start, end - gap_start));

  if (byte == '"' && (expects_key() || expects_value())) {
    lexeme = Lexeme::kString;
  } else if ((is_word_byte(byte) || byte == '-') && expects_value()) {
    lexeme = is_letter(byte) ? Lexeme::kWord : Lexeme::kNumber;
  } else if ((byte == '{' || byte == '[') && expects_value() && levels.size() < kDeepest) {
    const uint64_t owner = levels.empty() ? 0 : is_in_object() ? level().key : level().owner;
    levels.push_back({owner, byte == '{' ? 0u : 2u, byte == '{', 0, 0});
    finish(Last::kBracket, end + 1);
  } else if (closes && !levels.empty()) {
    if (is_in_object()) listener.key(spot(), "");
    levels.pop_back();
    finish(Last::kValue, end + 1);
  } else if ((byte == ',' && last == Last::kValue) || (byte == ':' && last == Last::kKey)) {
    finish(byte == ',' ? Last::kComma : Last::kColon, end + 1);
  } else {
    give_up();
  }
}

void Cursor::end_scalar(std::string_view text, size_t after, Listener& listener) {
  const std::string_view written = text.substr(start, after - start);
  if (!expects_key()) {
    listener.scalar(spot(), written);
    return finish(Last::kValue, after);
  }
  listener.key(spot(), written);
  (levels.end() - 1)->key = hash_of(written);
  finish(Last::kKey, after);
}

void Cursor::finish(Last kind, size_t after) {
  last = kind, lexeme = Lexeme::kNone, gap_start = start = after;
  if (levels.empty()) give_up();
}

void Cursor::give_up() {
  is_active = false, last = Last::kNothing, lexeme = Lexeme::kNone;
  levels.clear();
}

}  // namespace constrain
