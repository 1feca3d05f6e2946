// A compiled grammar: nodes, each a union of shapes, each a set of values of one JSON type.
// Python fills the tables, `settle` works out the rest, and from then on they never change.
#pragma once

#include <memory>

#include "automaton/outline.hpp"
#include "scalars/number_rule.hpp"
#include "scalars/text_rule.hpp"
#include "scalars/words.hpp"
#include "tokens/trie.hpp"

namespace constrain {

enum class Kind : uint8_t { kNull, kTrue, kFalse, kNumber, kText, kWords, kArray, kObject };

constexpr std::string_view kKeywords[] = {"null", "true", "false"};
constexpr int32_t kNeverFits = INT32_MAX;

// One way to write a member of a container: its value, and the quotas that it counts towards.
struct Option {
  int32_t node;
  uint32_t quotas;
};
using Member = SmallVector<Option, 1>;

// Bounds on how many members count towards something. A shape's counts are the digits of one
// mixed-radix number. Without a maximum, counting stops at the minimum.
struct Quota {
  int64_t minimum, maximum;
  uint64_t stride;

  int64_t ceiling() const { return maximum == kUnbounded ? minimum : maximum; }
  int64_t count(uint64_t counts) const { return counts / stride % (ceiling() + 1); }
};

struct Property {
  Member member;
  bool required;
  uint32_t rank;           // Of its name among the shape's words.
  uint32_t next_required;  // The first required property from this one on, or the last property.
};

// Keys that the shape does not declare.
struct KeyClass {
  std::shared_ptr<const TextRule> rule;
  Member member;
};

struct Shape {
  Kind kind;
  std::shared_ptr<const NumberRule> number;
  std::shared_ptr<const TextRule> text;
  Words words;                    // The strings of `kWords`, or the declared keys of an object.
  bool words_may_escape = false;  // Whether any of them may be written with an escape.

  int64_t minimum = 0, maximum = kUnbounded;
  std::vector<Quota> quotas;
  bool counts_are_bits = true;  // Whether each quota only asks for one member, as most do.

  std::vector<Member> items;  // The last stands for all further items.
  bool unique = false;
  bool plentiful_items = false;  // Whether a unique array has scalars enough for its minimum.

  std::vector<Property> properties;
  std::vector<uint32_t> property_of_rank;
  std::vector<KeyClass> classes;
  uint32_t required = 0;
  bool scarce_keys = false;  // Whether keys of some class can run out.

  // The nesting that its shallowest value needs, and enough bytes for the planner's choice.
  int32_t height = kNeverFits;
  int64_t cost = kUnbounded;
  // Enough bytes to end it from anywhere within, and how that grows with each key written.
  int64_t slack = 0, slack_per_key = 0;
  std::string witness;  // A value, if finding one takes a search.

  bool is_container() const { return kind >= Kind::kArray; }
  // Whether every ending that suits the `other` counts of the quotas suits `counts` too.
  bool as_good(uint64_t counts, uint64_t other) const {
    if (counts_are_bits) return (other & ~counts) == 0;
    return std::all_of(quotas.begin(), quotas.end(), [&](const Quota& quota) {
      const int64_t ours = quota.count(counts), theirs = quota.count(other);
      return ours == theirs ||
             (ours > theirs ? quota.maximum == kUnbounded : ours >= quota.minimum);
    });
  }
  const Member& item(int64_t index) const {
    return items[std::min<size_t>(index, items.size() - 1)];
  }
};

struct Node {
  std::vector<int32_t> shapes;          // By number.
  std::vector<int32_t> cheapest_first;  // Those that have a value.
  int32_t height = kNeverFits;
  int64_t cost = kUnbounded;  // Of the cheapest among the shallowest shapes, so always attainable.
  ByteSet first_bytes;
  bool has_ample_text = false;
};

struct Tables {
  std::vector<Shape> shapes;
  std::vector<Node> nodes;
  std::vector<int32_t> documents;  // Their nodes. Without an outline, the output is the first.

  std::shared_ptr<const Outline> outline;
  std::vector<Token> markers;  // Special tokens, which the outline reads as `kFirstMarker` and up.
  // For each state of the outline, the byte that leads to the end most cheaply, or one of these.
  static constexpr int16_t kStop = -1, kDocument = -2;
  std::vector<int16_t> ways_out;
  int64_t outline_slack = 0;  // Enough bytes for the longest of those ways.

  bool quoted = true;  // False for a bare text, which is one string without quotes or escapes.
  bool ordered = true;
  bool whitespace = true;
  int32_t max_depth = 0;
  int32_t max_indent = 0;
  int64_t mask_steps =
      kUnbounded;  // After this much work, a mask takes no further tokens on trial.

  int32_t max_height = 0;
  int64_t max_slack = 0, max_slack_per_key = 0;
  bool too_deep = false;   // Whether the depth limit may be why there is no document.
  bool searches = false;   // Whether some shape's liveness takes a search.
  bool abandoned = false;  // Whether a shape was dropped because that search grew too long.
  bool spellable = true;   // Whether the vocabulary can end every live state.
};

}  // namespace constrain
