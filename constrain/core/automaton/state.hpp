// Where a document stands. JSON nests the same way whichever alternative wins, so there is one
// stack. Each frame holds the shapes that its container may still have, and the top also holds
// the scalar being read. Frames never change once made, so copying a state is cheap.
#pragma once

#include "automaton/tables.hpp"
#include "support/string_set.hpp"

namespace constrain {

// One shape that a container may have, and the progress through it.
struct Thread {
  int32_t shape;
  int32_t node;       // What the current member's value must be.
  uint32_t position;  // The next property; under any key order, where its `seen` bits begin.
  uint32_t missing;   // Required properties not yet written.
  bool helps;         // Whether the current member counts towards a quota that was not yet met.
  uint64_t counts;    // See `Quota`.
};

struct Frame {
  Frame() {}  // Leaves the inline storage untouched.

  std::shared_ptr<const Frame> parent;  // The root frame, around the document, has none.
  SmallVector<Thread, 1> threads;
  SmallVector<uint64_t, 1> seen;
  int64_t count = 0;                // Members begun.
  int32_t room = 0;                 // The nesting left for its members.
  int32_t resume = Outline::kNone;  // Of a root frame, where the outline goes on after it.
  bool is_object = false;

  // Whether a state that steps without error may still have no ending, so that only the planner can
  // tell. That is so if this container needs a search, or if it `owes` or may repeat an item.
  bool guarded = false;
  bool wants_novelty = false;  // A new string is all that it takes to lift the guard.
  bool owes = false;      // This container or one around it needs members that may not be found.
  bool rivalled = false;  // When it began, it was within an item that might equal an earlier one.
  bool novel = false;     // It holds a scalar that no earlier item does, so it equals none.
  bool may_grow = false;  // Whatever becomes of its current member, a later one can make it new.

  bool may_repeat() const { return rivalled && !novel && !may_grow; }

  // The undeclared keys of an object, or the items of a unique array.
  StringSet memory;
  StringSet scarce;  // The memory, as of the last key of a class that can run out.
  // Whether the memory can change a mask other than at the very end of an equal key.
  bool memory_reaches = false;

  // Values within a unique array are captured: reduced to a string that is equal for equal values.
  bool captured = false, captures_members = false;
  StringSet members;  // If captured, each member with its key or index.
  // Every string since the outermost unique array began, and every number within its containers.
  StringSet mentioned;
  std::string key;
};

// One shape that the current scalar may have, or one reading of the current key.
struct Scanner {
  const TextRule* rule;  // Null unless an automaton reads it.
  int32_t state;
  WordSpan span;
  int32_t shape;
  uint32_t thread;     // For a key, the thread that reads it ...
  uint32_t key_class;  // ... and, if it has a rule, as which class.
};

enum class Phase : uint8_t {
  kValue,
  kString,
  kNumber,
  kKeyword,
  kOpened,
  kKey,
  kColon,
  kAfter,
  kOutline
};
enum class Gap : uint8_t { kEmpty, kFull, kNewline, kSpaces, kTabs };

struct State {
  std::shared_ptr<const Frame> frame;
  SmallVector<Scanner, 2> scanners;
  std::string text;    // A number as written, or a string's characters if `keeps_text`.
  int64_t length = 0;  // Of a string, in characters; of an indent or a keyword, in bytes.
  size_t offset = 0;   // Of a string, in bytes of UTF-8.
  Decoder decoder;
  int32_t outline_state = 0;
  Phase phase = Phase::kValue;
  Gap gap = Gap::kEmpty;
  bool in_key = false, keeps_text = false;

  TextPlace place(const Scanner& scanner) const { return {scanner.state, length, decoder}; }
  bool in_scalar() const { return phase == Phase::kString || phase == Phase::kNumber; }
  // Whether only the planner can tell that there is an ending.
  bool guarded() const {
    // A key may skip the member that lets its object grow.
    if (!frame->guarded) return in_key && frame->may_grow;
    const auto ample = [](const Scanner& scanner) { return scanner.rule && scanner.rule->ample(); };
    return !(frame->wants_novelty && phase == Phase::kString &&
             std::all_of(scanners.begin(), scanners.end(), ample));
  }
  bool finished() const { return phase == Phase::kAfter && !frame->parent; }
};

inline std::string captured_string(const std::string& characters) { return '"' + characters; }

// Numbers that differ only beyond a double's precision are duplicates to most parsers.
inline std::string captured_number(const std::string& text) {
  const double value = parse_number(text);
  // No UTF-8 text has this byte, so `mentioned` can hold these beside strings.
  return '\xfe' + std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

// Stands for a string or a number that equals no other. No UTF-8 text has this byte either.
constexpr std::string_view kAnonymous = "\xff";

}  // namespace constrain
