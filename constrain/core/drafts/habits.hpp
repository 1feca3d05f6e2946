// What has been seen of a model's ways: how it spaces JSON, which key follows which, which value a
// key had last, and how often each kind of guess was right.
#pragma once

#include <optional>
#include <unordered_map>

#include "support/basics.hpp"

namespace constrain {

// A kind of guess. Each has a record of its own, which begins with how often it is usually right.
struct GuessKind {
  uint8_t index;
  float usual_chance;
};

namespace guesses {

constexpr GuessKind kForced{0, 0.95f}, kUnusualCut{1, 0.2f};
constexpr GuessKind kFirstLayout{2, 0.8f}, kKey{3, 0.9f}, kSameKey{4, 0.92f};
constexpr GuessKind kCertainMark{5, 0.97f}, kNextMember{6, 0.85f}, kNextItem{7, 0.6f};
constexpr GuessKind kOpening{8, 0.9f}, kClosing{9, 0.7f};
constexpr GuessKind kLiteral{10, 0.6f}, kSameValue{11, 0.6f}, kFirstWord{12, 0.35f};
constexpr GuessKind kNumber{13, 0.5f}, kRestOfNumber{14, 0.5f};
constexpr GuessKind kRestOfWord{15, 0.75f}, kQuoted{16, 0.9f}, kJoinedWord{17, 0.8f};
constexpr GuessKind kName{18, 0.8f}, kLongCopy{19, 0.8f}, kShortCopy{20, 0.5f};
constexpr GuessKind kEndOfCopy{21, 0.7f}, kEndOfWords{22, 0.3f}, kEnd{23, 0.1f};
constexpr size_t kKinds = 24;

}  // namespace guesses

struct Record {
  uint32_t hits = 0, tries = 0;

  void add(bool is_hit) { hits += is_hit, ++tries; }
  // The `expected` chance counts as `weight` tries.
  float chance(float expected, float weight) const {
    return (hits + expected * weight) / (tries + weight);
  }
};

struct Spacing {
  bool is_known = false;
  bool breaks_objects = true, breaks_arrays = false;  // Whether members get lines of their own.
  std::string after_colon = " ", indent = "  ";
  std::optional<std::string> after_comma;
};

// Where a member stands: a hash of its object's own key, and of its key or the one before it.
using Spot = uint64_t;

struct Habits {
  struct Value {
    std::string text;
    Record repeats;
  };

  void note_key(Spot after, std::string_view key) {
    if (has_room(next_keys, after, key)) next_keys[after] = key;
  }
  void note_value(Spot spot, std::string_view text) {
    if (!has_room(values, spot, text)) return;
    Value& value = values[spot];
    if (!value.text.empty()) value.repeats.add(value.text == text);
    value.text = text;
  }

  Spacing spacing;
  std::unordered_map<Spot, std::string> next_keys;  // With their quotes. Empty if the object ended.
  std::unordered_map<Spot, Value> values;
  std::array<Record, guesses::kKinds> records;

 private:
  static constexpr size_t kMostSpots = 4096, kLongestText = 80;

  template <typename Map>
  static bool has_room(const Map& map, Spot spot, std::string_view text) {
    return text.size() <= kLongestText && (map.size() < kMostSpots || map.count(spot));
  }
};

}  // namespace constrain
