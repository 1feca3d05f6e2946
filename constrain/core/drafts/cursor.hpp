// A place in any JSON that a text holds. It checks nothing, and gives up at what is not JSON.
#pragma once

#include "drafts/habits.hpp"
#include "support/small_vector.hpp"

namespace constrain {

// That of a key, with its quotes. No key has 0.
inline uint64_t hash_of(std::string_view key) { return std::hash<std::string_view>{}(key) | 1; }

// It holds offsets into the text, which only grows, so it is cheap to copy.
class Cursor {
 public:
  struct Level {
    uint64_t owner;  // The key under which it stands, or that of the array around it.
    uint64_t key;    // Its latest one.
    bool is_object;
    uint32_t gap_start, gap_size;  // The blanks after its bracket.

    Spot spot() const { return owner * 0x9e3779b97f4a7c15 + key; }
  };
  enum class Last : uint8_t { kNothing, kBracket, kComma, kKey, kColon, kValue };
  enum class Lexeme : uint8_t { kNone, kString, kEscape, kNumber, kWord };
  // Whoever wants to learn from the text.
  struct Listener {
    virtual ~Listener() = default;
    virtual void gap(const Cursor& before, std::string_view blanks) = 0;
    // An empty one is the end of the object.
    virtual void key(Spot after, std::string_view text) = 0;
    virtual void scalar(Spot spot, std::string_view text) = 0;
  };

  // With `is_document`, a value of any kind begins at the offset. Otherwise it waits for an object.
  Cursor(size_t offset, bool is_document)
      : is_active(is_document), gap_start(offset), start(offset), end(offset) {}

  // Reads what is new of the text.
  void read(std::string_view text, Listener& listener);

  bool is_in_object() const { return !levels.empty() && level().is_object; }
  bool expects_key() const {
    return is_in_object() && (last == Last::kBracket || last == Last::kComma);
  }
  bool expects_value() const {
    return last != Last::kKey && last != Last::kValue && !expects_key();
  }
  const Level& level() const { return *(levels.end() - 1); }
  Spot spot() const { return levels.empty() ? 0 : level().spot(); }

  bool is_active;
  Last last = Last::kNothing;
  Lexeme lexeme = Lexeme::kNone;  // The one that is being written.
  SmallVector<Level, 6> levels;
  // The blanks since the last whole lexeme lie before `start`, and what is begun of the next after
  // it.
  size_t gap_start, start, end;

 private:
  void begin_lexeme(std::string_view text, Listener& listener);
  void end_scalar(std::string_view text, size_t after, Listener& listener);
  void finish(Last kind, size_t after);
  void give_up();
};

}  // namespace constrain
