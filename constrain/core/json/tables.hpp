// A compiled schema: nodes, each a union of shapes, each a set of values of one JSON type.
// Python fills the tables, `settle` works out the rest, and from then on they never change.
#pragma once

#include <memory>
#include <unordered_map>

#include "json/survey.hpp"
#include "scalars/number_rule.hpp"
#include "scalars/words.hpp"
#include "support/cost.hpp"
#include "tokens/piece.hpp"

namespace constrain {

enum class Kind : uint8_t { kNull, kTrue, kFalse, kNumber, kText, kWords, kArray, kObject };

constexpr std::string_view kKeywords[] = {"null", "true", "false"};

inline const ByteSet& first_bytes(Kind kind) {
  static const ByteSet kBytes[] = {ByteSet::of("n"),           ByteSet::of("t"),  ByteSet::of("f"),
                                   ByteSet::of("-0123456789"), ByteSet::of("\""), ByteSet::of("\""),
                                   ByteSet::of("["),           ByteSet::of("{")};
  return kBytes[static_cast<int>(kind)];
}

constexpr int32_t kNeverFits = INT32_MAX;
// What a reserve allows for the whitespace before a key or a value, and for a longer cut into
// tokens.
constexpr int64_t kSpacingReserve = 3;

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
  int64_t need(uint64_t counts) const { return std::max<int64_t>(minimum - count(counts), 0); }
};

struct Property {
  Member member;
  bool required;
  uint32_t rank;           // Of its name among the shape's words.
  uint32_t next_required;  // The first required property from this one on, or the last property.
  uint32_t required_from;  // How many are required from this one on.
  int64_t reserve = 0;
  int64_t filler_tokens = kUnbounded;  // To add it, optional as it is, for the object's minimum.
};

// Keys that the shape does not declare.
struct KeyClass {
  std::shared_ptr<const TextRule> rule;
  Member member;
  size_t known_keys = 0;               // It has at least so many, besides the declared ones.
  int64_t filler_tokens = kUnbounded;  // Enough for any one that is added for the minimum.
};

// The cheapest value of a shape, and the terms from which the cost of any rest of it is summed.
struct Price {
  Piece text;
  int64_t tokens = kUnbounded;
  // For each required property, its name, its value and the `,"` after it. For each position in a
  // tuple, all the items from there on that the minimum asks for.
  std::vector<int64_t> members;
  int64_t required = 0;  // The sum over the required properties.
  int64_t item = 0;      // Each further item.
  // What such a sum lacks at its two ends: the `,"` before an object's first key, and its `}`.
  int64_t brackets = 0;
};

// The values from which a unique array can always reach its minimum. For three labels out of "a",
// "b", "long one" and "longer one", it has the first three, in two tiers: two cheap and one dear.
// An open array counts how many values it still owes in each tier. Any item that it gets, "longer
// one" too, strikes one off, so the values that are left never cost more than what is owed.
struct Pool {
  std::vector<std::string> values;   // Cheapest first.
  std::vector<int64_t> tier_tokens;  // The different costs, rising. Each includes a comma.
  std::vector<uint64_t> tier_sizes;
  // By the captured value. Empty where the values are not all scalars.
  std::unordered_map<std::string, uint32_t> tiers;
  std::string quote;  // If all are strings, it is counted with the commas and not with each.
  int64_t comma_tokens = 0;
};

// For one count of an array's quotas, the fewest items that meet them all.
struct Cover {
  int64_t items = kUnbounded, tokens = kUnbounded;
  Option first = {};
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
  // A set is a unique array whose items are all alike, and known to be enough for its minimum.
  bool is_set = false;
  std::shared_ptr<const Pool> pool;  // Of a set whose minimum is above one.
  std::vector<Cover> covers;         // By the counts, past any tuple. Empty if there are too many.
  int32_t cover_room = 0;            // The nesting that their items need.
  int32_t filler_node = -1;          // An item that no quota forbids, if there is one.

  std::vector<Property> properties;
  std::vector<uint32_t> property_of_rank;
  std::vector<KeyClass> classes;
  uint32_t required = 0;
  bool keys_can_run_out = false;
  int64_t filler_tokens = 0;  // Enough for each member that an object adds for its minimum.

  // See `find_likenesses`. Without a likeness, it is -1.
  int32_t likeness = -1;
  int64_t next_key_tokens = 0;

  int32_t height = kNeverFits;  // The nesting that its shallowest value needs.
  std::vector<Price> prices;    // With that nesting, and perhaps with each of a few levels more.
  std::string witness;          // A value, if finding one takes a search or a pool.
  int64_t reserve = 0, required_reserve = 0, filler_reserve = 0;

  bool is_container() const { return kind >= Kind::kArray; }
  bool has_distinct_members() const {
    return unique || !quotas.empty() || (keys_can_run_out && minimum > 1);
  }
  std::string_view keyword() const { return kKeywords[static_cast<int>(kind)]; }
  // Of a value that may nest `room` deep. A shape that has not settled yet has an empty price.
  size_t price_index(int32_t room) const {
    return std::max<int64_t>(std::min<int64_t>(int64_t{room} - height, prices.size() - 1), 0);
  }
  const Price& price(int32_t room) const {
    static const Price kNone;
    return prices.empty() ? kNone : prices[price_index(room)];
  }
  // Whether every ending that suits the `other` counts of the quotas suits `counts` too.
  bool as_good(uint64_t counts, uint64_t other) const {
    if (counts_are_bits) return (other & ~counts) == 0;
    return has_only(quotas, [&](const Quota& quota) {
      const int64_t ours = quota.count(counts), theirs = quota.count(other);
      return ours == theirs ||
             (ours > theirs ? quota.maximum == kUnbounded : ours >= quota.minimum);
    });
  }
  bool passes_maximum(uint64_t counts, Option option) const {
    for (size_t index = 0; option.quotas >> index; ++index) {
      const Quota& quota = quotas[index];
      if (option.quotas >> index & 1 && quota.count(counts) == quota.maximum) return true;
    }
    return false;
  }
  uint64_t counts_after(uint64_t counts, Option option) const {
    for (size_t index = 0; option.quotas >> index; ++index) {
      const Quota& quota = quotas[index];
      if (option.quotas >> index & 1 && quota.count(counts) < quota.ceiling())
        counts += quota.stride;
    }
    return counts;
  }
  // Whether members can be dealt to its quotas in too many ways for a search to try them all.
  bool has_hard_quotas() const {
    constexpr size_t kFewDemands = 6;  // Each one more doubles the combinations.
    if (kind == Kind::kArray) return !quotas.empty() && covers.empty();
    return quotas.size() > (maximum < kUnbounded ? 1 : kFewDemands);
  }
  // The quotas that are still below their minimum, as bits.
  uint32_t unmet_quotas(uint64_t counts) const {
    if (counts_are_bits) {
      return ~static_cast<uint32_t>(counts) & ((uint32_t{1} << quotas.size()) - 1);
    }
    uint32_t unmet = 0;
    for (size_t index = 0; index < quotas.size(); ++index) {
      unmet |= uint32_t{quotas[index].need(counts) > 0} << index;
    }
    return unmet;
  }
  int64_t tuple_size() const { return static_cast<int64_t>(items.size()) - 1; }
  const Member& item(int64_t index) const { return items[std::min(index, tuple_size())]; }
};

struct Node {
  std::vector<int32_t> shapes;          // By number.
  std::vector<int32_t> cheapest_first;  // Those that have a value.
  int32_t height = kNeverFits;
  int64_t tokens =
      kUnbounded;  // Of the cheapest among the shallowest shapes, so always attainable.
  int64_t reserve = 0;
  ByteSet first_bytes;
  bool has_containers = false;
  const TextRule* endless_text = nullptr;
};

// Which keys keep the order in which they are declared: all, the required ones, or none.
enum class KeyOrder : uint8_t { kSchema, kRequired, kAny };

struct Tables {
  std::vector<Shape> shapes;
  std::vector<Node> nodes;
  int32_t root = 0;  // The node of the document.

  Quoting quoted = kEscaped;  // A bare text is one string without quotes or escapes.
  bool counts_bytes = false;  // Its costs are in bytes, for a style that writes it otherwise.
  KeyOrder key_order = KeyOrder::kSchema;
  bool whitespace = true;
  int32_t max_depth = 0;
  int32_t max_indent = 0;
  int64_t mask_steps = kUnbounded;  // After this much work, a mask judges no further tokens.

  std::shared_ptr<const Survey> survey;
  bool is_spellable = true;           // For the `Speller`, which is the one to ask.
  int32_t max_height = 0;             // Of any price.
  bool too_deep = false;              // Whether the depth limit may be why there is no document.
  bool has_distinct_members = false;  // Whether some shape has unique items, quotas or few keys.
  bool plans = false;                 // Whether one of those may need a search.
  bool abandoned = false;  // Whether a shape was dropped because its search grew too long.

  // Then a position tells which keys were written. Otherwise that takes a bit for each.
  bool orders_all_keys() const { return key_order == KeyOrder::kSchema; }

  struct Choice {
    int32_t shape, room;
    int64_t tokens;
  };
  // The cheapest value that nests at most `room` deep. Its shape is -1 if there is none.
  Choice cheapest(int32_t node, int32_t room) const {
    Choice best{-1, 0, kUnbounded};
    for (const int32_t number : nodes[node].cheapest_first) {
      const Shape& shape = shapes[number];
      int32_t height = shape.height;
      for (const Price& price : shape.prices) {
        if (height <= room && (best.shape < 0 || price.tokens < best.tokens)) {
          best = {number, height, price.tokens};
        }
        ++height;
      }
    }
    return best;
  }
  int64_t price(int32_t node, int32_t room) const { return cheapest(node, room).tokens; }
  int32_t height(const Member& member) const {
    int32_t least = kNeverFits;
    for (const Option option : member) least = std::min(least, nodes[option.node].height);
    return least;
  }
};

}  // namespace constrain
