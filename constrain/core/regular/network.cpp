#include "regular/network.hpp"

#include <queue>
#include <utility>

namespace constrain::regular {
namespace {

// The emitter recurses, and this many levels fit in a thread's stack.
constexpr int kDeepest = 2000;

struct TooLarge {};

class Emitter {
 public:
  Emitter(Network& network, const Expressions& expressions, int64_t most_nodes,
          const std::vector<bool>& is_optional)
      : network_(network),
        expressions_(expressions),
        is_optional_(is_optional),
        most_nodes_(most_nodes),
        steps_left_(times(most_nodes, 8)) {}

  void run(int32_t body) {
    end_ = add(Node::Kind::kEnd, kNothing, 0);
    const int32_t entry = emit(body, end_, 0);
    while (!waiting_.empty()) {
      const auto [part, next, node] = waiting_.back();
      waiting_.pop_back();
      const int32_t first = emit(part, next, 0);
      network_.nodes[node].next = first;
    }
    network_.entries.push_back(entry), network_.ends.push_back(end_);
  }

 private:
  using Kind = Expression::Kind;
  struct Waiting {
    int32_t part, next, node;
  };

  // The expression that is being emitted, what follows it, and how many nodes it has made itself.
  struct Site {
    int32_t expression = kNothing, next = kNothing, made = 0;
  };

  int32_t add(Node::Kind kind, int32_t next, int32_t number, int32_t repeats = 0) {
    if (static_cast<int64_t>(network_.nodes.size()) >= most_nodes_) throw TooLarge();
    network_.nodes.push_back({kind, static_cast<int32_t>(network_.entries.size()), next, number});
    const auto node = static_cast<int32_t>(network_.nodes.size()) - 1;
    network_.copies.add(node, {site_.expression, repeats ? 0 : site_.made++}, site_.next, repeats);
    return node;
  }
  int32_t split(int32_t next = kNothing, int32_t other = kNothing) {
    return add(Node::Kind::kSplit, next, other);
  }
  int32_t either(int32_t first, int32_t second) {
    return first == kNothing ? second : split(first, second);
  }

  // Returns the entry of nodes for the expression that go on at `next`.
  int32_t emit(int32_t index, int32_t next, int depth) {
    if (--steps_left_ < 0 || ++depth > kDeepest) throw TooLarge();
    const Site outer = std::exchange(site_, {index, next, 0});
    const int32_t entry = emit_nodes(index, next, depth);
    site_ = outer;
    return entry;
  }

  int32_t emit_nodes(int32_t index, int32_t next, int depth) {
    const Expression& expression = expressions_.all[index];
    const std::vector<int32_t>& parts = expression.parts;
    int32_t entry = kNothing;
    switch (expression.kind) {
      case Kind::kSequence:
        for (size_t part = parts.size(); part-- > 0;) next = emit(parts[part], next, depth);
        return next;
      case Kind::kChoice:
        for (const int32_t part : parts) entry = either(entry, emit(part, next, depth));
        return entry == kNothing ? split() : entry;
      case Kind::kRepeat:
      case Kind::kLazyRepeat:
        return emit_repeat(expression, next, depth);
      case Kind::kStart:
        return add(Node::Kind::kBehind, next, 0);
      case Kind::kAhead:
        return add(Node::Kind::kAhead, next, emit_look_around(parts.at(0), false, depth));
      case Kind::kNotAhead:
        return add(Node::Kind::kNotAhead, next, emit_look_around(parts.at(0), false, depth));
      case Kind::kBehind:
        return add(Node::Kind::kBehind, next, emit_look_around(parts.at(0), true, depth));
      case Kind::kNotBehind:
        return add(Node::Kind::kNotBehind, next, emit_look_around(parts.at(0), true, depth));
      case Kind::kStretch:
        entry = next;
        for (int32_t part = static_cast<int32_t>(parts.size()), rest = next; part-- > 0;) {
          const int32_t first = emit(parts[part], rest, depth);
          rest = split(first, next), entry = split(first, entry);
        }
        return entry;
      case Kind::kNamed:
        // A name that recurs at its own end has the same `next`, which closes the loop.
        if ((entry = named_.find(index, next)) != kUnknown) return entry;
        named_.add(index, next, entry = split());
        waiting_.push_back({parts.at(0), next, entry});
        return entry;
      case Kind::kCharacter:
        return add(Node::Kind::kCharacter, next, expression.number);
      case Kind::kAutomaton:
        return emit_automaton(expression.number, next);
      case Kind::kTerminal:
        entry = add(Node::Kind::kTerminal, next, expression.number);
        return is_optional_.at(expression.number) ? split(entry, next) : entry;
      default:
        return add(Node::Kind::kRule, next, expression.number);
    }
  }

  int32_t emit_repeat(const Expression& repeat, int32_t next, int depth) {
    const int32_t part = repeat.parts.at(0);
    int32_t entry = next;
    int64_t needed = repeat.minimum;
    const auto choose = [&](int32_t at, int32_t body) {
      Node& node = network_.nodes[at];
      node.next = body, node.number = next;
      if (repeat.kind == Kind::kLazyRepeat) std::swap(node.next, node.number);
      return at;
    };
    if (repeat.maximum >= 0) {
      for (int64_t copy = needed; copy < repeat.maximum; ++copy) {
        const int32_t body = emit(part, entry, depth);
        const int32_t repeats = repeat.maximum - needed > 1 ? copy - needed + 1 : 0;
        entry = choose(add(Node::Kind::kSplit, kNothing, kNothing, repeats), body);
      }
    } else {
      const int32_t loop = split(), body = emit(part, loop, depth);
      choose(loop, body);
      entry = needed-- > 0 ? body : loop;
    }
    while (needed-- > 0) entry = emit(part, entry, depth);
    return entry;
  }

  // Returns the number for its node. Its own nodes are made once, however often it is repeated.
  int32_t emit_look_around(int32_t part, bool is_behind, int depth) {
    int32_t number = look_arounds_.find(part, is_behind);
    if (number != kUnknown) return number;
    number = emit(part, end_, depth);
    if (is_behind) network_.behinds.push_back(number), number = network_.behinds.size();
    look_arounds_.add(part, is_behind, number);
    return number;
  }

  int32_t emit_automaton(int32_t number, int32_t next) {
    const auto& [dfa, edges] = expressions_.automata[number];
    if (dfa->size() == 0) return split();
    const auto first = static_cast<int32_t>(network_.nodes.size());
    for (int32_t state = 0; state < dfa->size(); ++state) {
      split(kNothing, dfa->accepts(state) ? next : kNothing);
    }
    for (const auto [source, target, set] : edges) {
      const int32_t edge = add(Node::Kind::kCharacter, first + target, set);
      const int32_t all = either(network_.nodes[first + source].next, edge);
      network_.nodes[first + source].next = all;
    }
    return first;
  }

  Network& network_;
  const Expressions& expressions_;
  const std::vector<bool>& is_optional_;
  int64_t most_nodes_, steps_left_;
  Site site_;
  int32_t end_ = kNothing;
  PairMap named_, look_arounds_;
  std::vector<Waiting> waiting_;
};

}  // namespace

int32_t Expressions::add(Expression expression) {
  for (const int32_t part : expression.parts) all.at(part);
  const auto clipped = [](int64_t count) {
    return static_cast<int32_t>(std::min<int64_t>(count, INT32_MAX));
  };
  std::vector<int32_t> key{static_cast<int32_t>(expression.kind), expression.number,
                           clipped(expression.minimum), clipped(expression.maximum)};
  key.insert(key.end(), expression.parts.begin(), expression.parts.end());
  const int32_t number = known_.number(key);
  if (static_cast<size_t>(number) == all.size()) all.push_back(std::move(expression));
  return number;
}

int32_t Expressions::add_name() {
  return add({Expression::Kind::kNamed, {}, static_cast<int32_t>(all.size())});
}

int32_t Expressions::add_character(const CharacterSet& set) {
  std::vector<int32_t> bounds;
  for (const CharacterRange range : set)
    bounds.push_back(range.first), bounds.push_back(range.last);
  const int32_t number = known_sets_.number(bounds);
  if (static_cast<size_t>(number) == sets.size()) {
    sets.push_back({set, {}});
    characters_.push_back(add({Expression::Kind::kCharacter, {}, number}));
  }
  return characters_[number];
}

int32_t Expressions::add_union(std::vector<int32_t> parts) {
  if (parts.size() == 1) return parts[0];
  parts.push_back(kNothing);  // The bounds of characters never end so.
  const int32_t number = known_sets_.number(parts);
  parts.pop_back();
  if (static_cast<size_t>(number) == sets.size())
    sets.push_back({{}, std::move(parts)}), characters_.push_back(kNothing);
  return number;
}

int32_t Expressions::add_text(std::string_view text) {
  std::vector<int32_t> parts;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = character_at(text, offset);
    parts.push_back(add_character({{character, character}}));
    offset += utf8_length(character);
  }
  return add({Expression::Kind::kSequence, std::move(parts)});
}

int32_t Expressions::add_automaton(std::shared_ptr<const Dfa> dfa) {
  std::vector<int32_t> numbers;
  for (const CharacterSet& set : dfa->alphabet().classes()) {
    const int32_t character = add_character(set);
    numbers.push_back(all[character].number);
  }
  std::vector<Edge> edges;
  std::vector<uint64_t> moves;
  for (int32_t state = 0; state < dfa->size(); ++state, moves.clear()) {
    for (uint32_t column = 1; column < numbers.size(); ++column) {
      const int32_t target = dfa->next(state, column);
      if (target != kDead) moves.push_back(pair_of(target, numbers[column]));
    }
    std::sort(moves.begin(), moves.end());
    for (auto move = moves.begin(); move != moves.end();) {
      const int32_t target = first_of(*move);
      std::vector<int32_t> parts;
      for (; move != moves.end() && first_of(*move) == target; ++move)
        parts.push_back(second_of(*move));
      edges.push_back({state, target, add_union(std::move(parts))});
    }
  }
  automata.emplace_back(std::move(dfa), std::move(edges));
  return add({Expression::Kind::kAutomaton, {}, static_cast<int32_t>(automata.size()) - 1});
}

void Copies::add(int32_t node, std::pair<int32_t, int32_t> site, int32_t next, int32_t repeats) {
  Copy copy = of(next);
  if (repeats > 0) {
    counts_.push_back({repeats, copy.counts, total(copy.counts) + repeats});
    copy.counts = static_cast<int32_t>(counts_.size()) - 1;
  }
  if (copy.counts == kNothing) return;
  site_count_ += sites_.add(site.first, site.second, site_count_);
  const int32_t number = sites_.find(site.first, site.second);
  originals_.add(number, copy.original, node);
  copies_.resize(node + 1);
  copies_[node] = {originals_.find(number, copy.original), copy.counts};
}

bool Copies::has_as_many_left(int32_t counts, int32_t other) const {
  for (; counts != other; counts = counts_[counts].outer, other = counts_[other].outer) {
    if (counts_[counts].left < counts_[other].left) return false;
  }
  return true;
}

void Copies::drop_outdone(std::vector<int32_t>& nodes) const {
  if (copies_.empty() || nodes.size() < 2) return;
  // A copy comes after all that can outdo it.
  const auto rank = [&](int32_t node) {
    return std::tuple(of(node).original, -total(of(node).counts), node);
  };
  std::sort(nodes.begin(), nodes.end(),
            [&](int32_t left, int32_t right) { return rank(left) < rank(right); });
  auto alike = nodes.begin(), kept = nodes.begin() + 1;
  for (auto node = kept; node != nodes.end(); ++node) {
    const Copy copy = of(*node);
    if (of(*alike).original != copy.original) alike = kept;
    const auto outdoes = [&](int32_t one) { return has_as_many_left(of(one).counts, copy.counts); };
    if (std::none_of(alike, kept, outdoes)) *kept++ = *node;
  }
  nodes.erase(kept, nodes.end());
}

bool Network::add(const Expressions& expressions, int32_t body, int64_t most_nodes,
                  const std::vector<bool>& is_optional) {
  expressions.all.at(body);
  try {
    Emitter(*this, expressions, most_nodes, is_optional).run(body);
  } catch (TooLarge) {
    return false;
  }
  return true;
}

// Knuth's extension of Dijkstra's algorithm to grammars.
std::vector<int32_t> Network::distances(const std::vector<int32_t>& weights,
                                        std::vector<int32_t>* onward) const {
  // The nodes that depend on each, as linked lists. A node has two places in them.
  std::vector<int32_t> first_link(nodes.size(), kNothing), next_link(2 * nodes.size());
  const auto link = [&](int32_t target, size_t place) {
    if (target == kNothing) return;
    next_link[place] = first_link[target], first_link[target] = static_cast<int32_t>(place);
  };
  for (size_t at = 0; at < nodes.size(); ++at) {
    link(nodes[at].next, 2 * at);
    if (nodes[at].kind == Node::Kind::kSplit) link(nodes[at].number, 2 * at + 1);
    if (nodes[at].kind == Node::Kind::kRule) link(entries.at(nodes[at].number), 2 * at + 1);
  }

  std::vector<int32_t> distance(nodes.size(), kNoWay);
  if (onward) onward->assign(nodes.size(), kNothing);
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> waiting;
  for (const int32_t end : ends) distance[end] = 0, waiting.push(pair_of(0, end));
  while (!waiting.empty()) {
    const int32_t reached = first_of(waiting.top()), at = second_of(waiting.top());
    waiting.pop();
    if (reached != distance[at]) continue;
    for (int32_t place = first_link[at]; place != kNothing; place = next_link[place]) {
      const int32_t source = place / 2;
      const Node& node = nodes[source];
      int32_t through = reached;
      if (node.kind == Node::Kind::kRule) {
        through = farther(distance[entries[node.number]], distance[node.next]);
      } else if (node.kind != Node::Kind::kSplit) {
        through = farther(weights[node.number], reached);
      }
      if (through >= distance[source]) continue;
      distance[source] = through, waiting.push(pair_of(through, source));
      if (onward) (*onward)[source] = at;
    }
  }
  return distance;
}

Classes::Classes(const Expressions& expressions, const Network& network, Effort& effort)
    : of_set(expressions.sets.size()) {
  std::vector<int32_t> used, unions;
  std::vector<bool> is_listed(of_set.size());
  const auto list = [&](int32_t number) {
    if (is_listed[number]) return;
    is_listed[number] = true;
    (expressions.sets[number].parts.empty() ? used : unions).push_back(number);
  };
  for (const Node& node : network.nodes) {
    if (node.kind == Node::Kind::kCharacter) list(node.number);
  }
  for (const int32_t number : unions) {
    for (const int32_t part : expressions.sets[number].parts) list(part);
  }
  effort.spend(of_set.size() / 16);
  std::vector<CharacterSet> sets;
  for (const int32_t number : used) sets.push_back(expressions.sets[number].characters);
  alphabet = Alphabet(sets, &effort);
  for (const int32_t number : used) {
    for (const CharacterRange range : expressions.sets[number].characters) {
      alphabet.any_in(range, [&](uint32_t column, CharacterRange) {
        if (column != Alphabet::kSurrogates) of_set[number].push_back(column);
        return false;
      });
    }
    sort_unique(of_set[number]);
  }
  for (const int32_t number : unions) {
    std::vector<int32_t>& members = of_set[number];
    for (const int32_t part : expressions.sets[number].parts)
      members.insert(members.end(), of_set[part].begin(), of_set[part].end());
    effort.spend(members.size() / 4);
    sort_unique(members);
  }
}

}  // namespace constrain::regular
