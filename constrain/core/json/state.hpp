// Where a document stands. JSON nests the same way whichever alternative wins, so there is one
// stack. Each frame holds the shapes that its container may still have, and the top also holds
// the scalar being read. Frames never change once made, so copying a state is cheap.
#pragma once

#include "json/tables.hpp"
#include "matching/machine.hpp"
#include "support/string_set.hpp"

namespace constrain {

// One shape that a container may have, and the progress through it.
struct Thread {
  int32_t shape;
  int32_t node;  // What the current member's value must be.
  // The next property. Where keys are not all in order, and in an array, where its `marks` begin.
  uint32_t position;
  uint32_t missing;  // Required properties not yet written ...
  Cost unwritten;    // ... the sum of their costs ...
  int64_t reserve;   // ... and that of their reserves.
  bool helps;        // Whether the current member counts towards a quota that was not yet met.
  uint64_t counts;   // See `Quota`.
};

// Values within a unique array are captured: reduced to a string that is equal for equal values.
struct Capture {
  StringSet members;  // Of a container that is itself captured, each with its key or index.
  std::string key;    // Of its current member.
  // Every string since the outermost unique array began, and every number within its containers.
  StringSet mentioned;
};

// Where a state that steps without error may still have no ending, so that only a search tells.
enum class Doubt : uint8_t {
  kNone,
  kAtNextItem,    // In a set of containers, another item may have to be a repeat.
  kAtKeys,        // A key may skip the member that could have made the item new.
  kButNewString,  // The item may be a repeat, unless a string is open that can always be new.
  kEverywhere,    // In a unique array that is no set.
  kToClose,       // The same, where it or a frame below also lacks members that may not exist.
};

struct Frame {
  Frame() {}  // Leaves the inline storage untouched.

  std::shared_ptr<const Frame> parent;  // The root frame, around the document, has none.
  SmallVector<Thread, 1> threads;
  // For each thread, a bit for each key that was written, where they are not all in order. For a
  // unique array, how many items it still needs at each price.
  SmallVector<uint64_t, 1> marks;
  int64_t count = 0;  // Members begun.
  int32_t room = 0;   // The nesting left for its members.
  bool is_object = false;
  // Enough to close it after its current member, and all the frames below it, whichever threads
  // survive. It does not hold where that takes a search.
  Cost closing;
  int64_t reserve = 0;  // For the values that it and the frames below need after the current one.

  // What may not come again: the undeclared keys of an object, or the items of a unique array.
  StringSet memory;
  // A remembered key `ab` mostly bans only the quote after another `ab`, so all other states can
  // share their masks with those that remember nothing. This says that they cannot: some token
  // such as `b"` ends the key and closes it at once, or the keys are so few that they may run out.
  bool memory_reaches = false;
  bool is_captured = false;
  std::shared_ptr<const Capture> capture;  // Null unless its members are captured.
  const StringSet& mentioned() const { return capture->mentioned; }
  size_t used() const { return memory.size() + (capture ? mentioned().size() : 0); }

  // The rest is unset unless the schema has unique items or quotas, or keys that can run out.
  Doubt doubt = Doubt::kNone;
  bool is_set = false;  // It has one thread, a set, and stepping refuses what must repeat an item.
  bool began_in_possible_repeat = false;  // It began in an item that might equal an earlier one.
  bool holds_new_scalar = false;          // It has a scalar that no earlier item has: no repeat.
  bool can_add_new_string = false;        // A later member can hold one, whatever this one does.

  bool needs_search() const { return doubt >= Doubt::kButNewString; }
  bool may_repeat() const {
    return began_in_possible_repeat && !holds_new_scalar && !can_add_new_string;
  }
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

enum class Phase : uint8_t { kValue, kString, kNumber, kKeyword, kOpened, kKey, kColon, kAfter };
enum class Gap : uint8_t { kEmpty, kFull, kNewline, kSpaces, kTabs };

struct State : MachineState {
  std::shared_ptr<const Frame> frame;
  SmallVector<Scanner, 2> scanners;
  std::string text;    // A number as written, or a string's characters if `keeps_text`.
  int64_t length = 0;  // Of a string, in characters; of an indent or a keyword, in bytes.
  size_t offset = 0;   // Of a string, in bytes of UTF-8.
  Decoder decoder;
  Phase phase = Phase::kValue;
  Gap gap = Gap::kEmpty;
  bool in_key = false, keeps_text = false;

  TextPlace place(const Scanner& scanner) const { return {scanner.state, length, decoder}; }
  bool in_scalar() const { return phase == Phase::kString || phase == Phase::kNumber; }
  // Whether an automaton reads the open string, which may otherwise only be one of some words.
  bool has_rule() const {
    return has_any(scanners, [](const Scanner& one) { return one.rule; });
  }
  // Whether the open scalar may not be one of those in the frame's memory.
  bool must_differ() const { return in_key || (frame->is_set && !frame->memory.empty()); }
  // Whether only a search can tell that there is an ending, and what it costs.
  bool needs_search() const {
    const Doubt doubt = frame->doubt;
    if (doubt == Doubt::kNone) return false;
    if (doubt == Doubt::kAtNextItem) return phase == Phase::kValue;
    if (doubt == Doubt::kAtKeys) return in_key || phase == Phase::kKey;
    const auto endless = [](const Scanner& one) { return one.rule && one.rule->endless(); };
    return doubt > Doubt::kButNewString || phase != Phase::kString || !has_only(scanners, endless);
  }
  void leave_scalar(Phase next) {
    scanners.clear(), text.clear();
    length = 0, offset = 0, in_key = keeps_text = false, phase = next;
  }
  bool finished() const { return phase == Phase::kAfter && !frame->parent; }
};

// A string is captured as its characters. Any other value begins with a byte that no UTF-8 has.
inline std::string captured_keyword(Kind kind) { return {'\xfc', static_cast<char>(kind)}; }
inline std::string captured_container(const Frame& frame) {
  return (frame.is_object ? "\xfd{" : "\xfd[") + frame.capture->members.joined();
}
// Numbers that differ only beyond a double's precision are duplicates to most parsers.
inline std::string captured_number(double value) {
  std::string captured(1 + sizeof value, '\xfe');
  std::memcpy(captured.data() + 1, &value, sizeof value);
  return captured;
}
inline std::string captured_number(const std::string& text) {
  return captured_number(parse_number(text));
}
// These stand for a string and a number that equal no other.
constexpr std::string_view kAnonymousString = "\xff", kAnonymousNumber = "\xff#";

}  // namespace constrain
