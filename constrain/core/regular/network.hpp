// A pattern or a grammar as Python hands it over, and the graphs that are made of it. All are
// built alike, by Thompson's construction. They differ only in what their edges read.
#pragma once

#include <functional>
#include <map>

#include "scalars/dfa.hpp"
#include "support/numbering.hpp"

namespace constrain::regular {

// Distances saturate at the first. The second is for no way at all.
constexpr int32_t kVeryFar = 1 << 28, kNoWay = INT32_MAX;
inline int32_t farther(int32_t left, int32_t right) {
  return left == kNoWay || right == kNoWay ? kNoWay : std::min(left + right, kVeryFar);
}

struct Expression {
  enum class Kind : uint8_t {
    kCharacter,  // One of the set `number`.
    kSequence,
    kChoice,
    kRepeat,  // A negative maximum is no bound.
    kLazyRepeat,
    // Only patterns have these.
    kStart,
    kAhead,  // The part matches all the rest of the text.
    kNotAhead,
    kBehind,  // The part matches all the text so far. It holds no look-ahead.
    kNotBehind,
    // Only grammars have these.
    kStretch,    // Any run of neighbouring parts, or none.
    kNamed,      // Its part, which may come later, and may lead back here at its very end.
    kAutomaton,  // A text of the automaton `number`.
    kTerminal,
    kRule,
  };
  Kind kind;
  std::vector<int32_t> parts = {};
  int32_t number = 0;
  int64_t minimum = 0, maximum = 0;
};

class Expressions {
 public:
  std::vector<Expression> all;
  // Some characters, or else the union of other sets that are not unions.
  struct Set {
    CharacterSet characters;
    std::vector<int32_t> parts;
  };
  std::vector<Set> sets;
  // All the characters with which one state of an automaton leads to another.
  struct Edge {
    int32_t source, target, set;
  };
  std::vector<std::pair<std::shared_ptr<const Dfa>, std::vector<Edge>>> automata;

  // Equal expressions get the same number, but each name a new one.
  int32_t add(Expression expression);
  int32_t add_name();
  int32_t add_character(const CharacterSet& set);
  int32_t add_text(std::string_view text);
  int32_t add_automaton(std::shared_ptr<const Dfa> dfa);

 private:
  int32_t add_union(std::vector<int32_t> parts);

  Lists known_, known_sets_;
  std::vector<int32_t> characters_;  // The expression of each set, but for a union.
};

struct Node {
  enum class Kind : uint8_t {
    kSplit,
    kEnd,
    kCharacter,
    kTerminal,
    kRule,
    kAhead,
    kNotAhead,
    kBehind,
    kNotBehind
  };
  Kind kind;
  int32_t owner;  // The terminal or rule that it is part of.
  int32_t next;   // `kNothing` for an end. A split prefers it.
  // What it reads, a split's other branch, or a look-ahead's entry. A split may lack both branches.
  // Look-behinds are numbered from 1, and 0 is the start of the text.
  int32_t number;
};

// A counted repeat is written out, so its nodes have copies that differ only in the repeats left.
// In
// `([a-z]+ ?){1,500}`, "abc" reaches three of them. The one with the most left takes every text
// that the others take, and dropping those keeps the sets of nodes small.
class Copies {
 public:
  // Notes a node that `site` has made in front of `next`. Each copy of the node has the same site.
  // `repeats` is for one that decides whether to repeat, with so many left.
  void add(int32_t node, std::pair<int32_t, int32_t> site, int32_t next, int32_t repeats);
  // Leaves the rest in no particular order.
  void drop_outdone(std::vector<int32_t>& nodes) const;

 private:
  struct Copy {
    int32_t original = kNothing, counts = kNothing;
  };
  // The repeats that are left, from the innermost repeat outwards.
  struct Counts {
    int32_t left, outer;
    int64_t total;
  };

  Copy of(int32_t node) const {
    const bool is_known =
        static_cast<size_t>(node) < copies_.size() && copies_[node].counts != kNothing;
    return is_known ? copies_[node] : Copy{node, kNothing};
  }
  int64_t total(int32_t counts) const { return counts == kNothing ? 0 : counts_[counts].total; }
  bool has_as_many_left(int32_t counts, int32_t other) const;

  std::vector<Copy> copies_;
  std::vector<Counts> counts_;
  PairMap sites_, originals_;
  int32_t site_count_ = 0;
};

class Network {
 public:
  std::vector<Node> nodes;
  std::vector<int32_t> entries, ends;  // Of each owner.
  std::vector<int32_t> behinds;        // The entry of each look-behind, inner ones first.
  Copies copies;

  // Adds the next owner, unless that takes too many nodes. `is_optional` says which terminals match
  // the empty text.
  [[nodiscard]] bool add(const Expressions& expressions, int32_t body, int64_t most_nodes,
                         const std::vector<bool>& is_optional = {});
  // For each node, the least weight on a way to its end. A rule weighs what its entry does.
  // `onward` gets the node that comes next on that way.
  std::vector<int32_t> distances(const std::vector<int32_t>& weights,
                                 std::vector<int32_t>* onward = nullptr) const;
};

// Finds the nodes that others reach without reading.
class Closure {
 public:
  explicit Closure(size_t nodes) : visits_(nodes) {}

  // Calls `visit(node)` once for each that is no split. It may add to `waiting`.
  template <typename Visit>
  void run(const Network& network, std::vector<int32_t>& waiting, Visit visit) {
    if (++visit_ == 0) visits_.assign(visits_.size(), 0), visit_ = 1;
    while (!waiting.empty()) {
      const int32_t at = waiting.back();
      waiting.pop_back();
      if (at == kNothing || visits_[at] == visit_) continue;
      visits_[at] = visit_;
      const Node& node = network.nodes[at];
      if (node.kind == Node::Kind::kSplit) {
        waiting.push_back(node.next), waiting.push_back(node.number);
      } else {
        visit(at);
      }
    }
  }

 private:
  std::vector<uint32_t> visits_;
  uint32_t visit_ = 0;
};

// The characters of a network in classes, and for each set that it reads the classes in it.
struct Classes {
  Classes(const Expressions& expressions, const Network& network, Effort& effort);

  Alphabet alphabet{std::vector<CharacterSet>()};
  std::vector<std::vector<int32_t>> of_set;
};

}  // namespace constrain::regular
