#include "context_free/parser.hpp"

#include <queue>

namespace constrain::context_free {
namespace {

// A place's list has its goal and whether it is final, and then its nodes.
constexpr size_t kPlaceHeader = 2;
constexpr uint32_t kFewThreads = 16;
// Each thread may push its whole stack for each rule that it calls, before repeats are removed.
constexpr int64_t kPushesPerThread = 16;

template <typename Visit>
void for_each_paired_with(const std::vector<uint64_t>& pairs, int32_t first, Visit visit) {
  auto at = std::lower_bound(pairs.begin(), pairs.end(), pair_of(first, 0));
  for (; at != pairs.end() && first_of(*at) == first; ++at) visit(second_of(*at));
}

}  // namespace

Parser::Parser(const Language& language, Lexer& lexer, int64_t most_threads)
    : most_threads(most_threads),
      language_(language),
      lexer_(lexer),
      closure_(language.rules.nodes.size()),
      goals_(language.rules.entries.size()),
      single_lists_(language.terminals.size(), kUnknown) {}

size_t Parser::bytes() const {
  return place_nodes_.bytes() + stacks_.bytes() + rows_.bytes() + opening_places_.bytes() +
         shifts_.bytes() + steps_.bytes() + other_bytes_ + 4 * stack_weights_.capacity() +
         row_facts_.capacity() * sizeof(RowFacts) + 4 * language_.rules.nodes.size();
}

Parser::Goal& Parser::goal(int32_t rule) {
  if (goals_[rule]) return *goals_[rule];
  Goal& made = *(goals_[rule] = std::make_unique<Goal>());
  const Network& rules = language_.rules;
  std::vector<int32_t> waiting{rules.entries[rule]}, nodes;
  closure_.run(rules, waiting, [&](int32_t at) {
    const Node& node = rules.nodes[at];
    if (language_.rule_distances[at] == kNoWay) return;
    if (node.kind == Node::Kind::kTerminal) nodes.push_back(at);
    if (node.kind != Node::Kind::kRule) return;
    made.waiting.push_back(pair_of(node.number, node.next));
    waiting.push_back(rules.entries[node.number]);
    if (language_.is_nullable(node.number)) waiting.push_back(node.next);
  });
  sort_unique(made.waiting);
  weigh_climbs(rule, made);
  // It is never final: whoever calls a rule that can be empty also goes past it.
  made.start = place_of(rule, false, nodes);
  other_bytes_ += sizeof(Goal) + 8 * made.waiting.capacity() + made.climbs.bytes();
  return made;
}

void Parser::weigh_climbs(int32_t rule, Goal& made) const {
  std::vector<uint64_t> by_caller;
  for (size_t index = 0; index < made.waiting.size(); ++index) {
    const int32_t caller = language_.rules.nodes[second_of(made.waiting[index])].owner;
    by_caller.push_back(pair_of(caller, static_cast<int32_t>(index)));
  }
  std::sort(by_caller.begin(), by_caller.end());
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> nearest;
  for (nearest.push(pair_of(0, rule)); !nearest.empty();) {
    const int32_t weight = first_of(nearest.top()), caller = second_of(nearest.top());
    nearest.pop();
    if (!made.climbs.add(caller, 0, weight)) continue;
    for_each_paired_with(by_caller, caller, [&](int32_t index) {
      const int32_t rest = language_.rule_distances[second_of(made.waiting[index])];
      nearest.push(pair_of(farther(weight, rest), first_of(made.waiting[index])));
    });
  }
}

int32_t Parser::close_place(int32_t rule) {
  const Goal& sought = *goals_[rule];
  std::vector<int32_t> nodes;
  bool is_final = false;
  closure_.run(language_.rules, waiting_, [&](int32_t at) {
    const Node& node = language_.rules.nodes[at];
    if (language_.rule_distances[at] == kNoWay) return;
    if (node.kind == Node::Kind::kEnd) {
      is_final |= node.owner == rule;
      for_each_paired_with(sought.waiting, node.owner,
                           [&](int32_t next) { waiting_.push_back(next); });
      return;
    }
    nodes.push_back(at);
    if (node.kind == Node::Kind::kRule && language_.is_nullable(node.number)) {
      waiting_.push_back(node.next);
    }
  });
  return place_of(rule, is_final, nodes);
}

int32_t Parser::place_of(int32_t rule, bool is_final, std::vector<int32_t>& nodes) {
  lexer_.steps_left -= kStepsPerNode * static_cast<int64_t>(nodes.size());
  std::sort(nodes.begin(), nodes.end());
  nodes.insert(nodes.begin(), {nodes.empty() ? kNothing : rule, is_final});
  const int32_t number = place_nodes_.number(nodes);
  if (static_cast<size_t>(number) < places_.size()) return number;

  Place& place = places_.add(Place{rule, is_final ? 0 : kNoWay, is_final, {}, {}});
  std::vector<uint64_t> lightest;
  for (size_t index = kPlaceHeader; index < nodes.size(); ++index) {
    const Node& node = language_.rules.nodes[nodes[index]];
    const int32_t weight =
        farther(language_.rule_distances[nodes[index]], goals_[rule]->climbs.find(node.owner, 0));
    place.weight = std::min(place.weight, weight);
    if (node.kind == Node::Kind::kTerminal) lightest.push_back(pair_of(node.number, weight));
  }
  std::sort(lightest.begin(), lightest.end());
  for (const uint64_t pair : lightest) {
    if (!place.options.empty() && place.options.back().terminal == first_of(pair)) continue;
    place.options.push_back({second_of(pair), first_of(pair)});
  }
  std::sort(place.options.begin(), place.options.end(), [](Option left, Option right) {
    return std::pair(left.weight, left.terminal) < std::pair(right.weight, right.terminal);
  });
  other_bytes_ += sizeof(Place) + 8 * place.options.capacity() + 64;
  return number;
}

const std::vector<Parser::Call>& Parser::calls(int32_t number) {
  Place& place = places_[number];
  if (place.calls) return *place.calls;
  std::vector<uint64_t> called;
  const List nodes = place_nodes_[number];
  for (size_t index = kPlaceHeader; index < nodes.size(); ++index) {
    const Node& node = language_.rules.nodes[nodes[index]];
    if (node.kind == Node::Kind::kRule) called.push_back(pair_of(node.number, node.next));
  }
  std::sort(called.begin(), called.end());
  place.calls.emplace();
  for (size_t index = 0; index < called.size();) {
    const int32_t rule = first_of(called[index]);
    Goal& callee = goal(rule);
    if (callee.again == kUnknown) {
      waiting_.push_back(language_.rules.ends[rule]);
      callee.again = close_place(rule);
    }
    for (; index < called.size() && first_of(called[index]) == rule; ++index) {
      waiting_.push_back(second_of(called[index]));
    }
    const int32_t resume = close_place(place.goal);
    if (places_[callee.start].options.empty()) continue;
    // In `sum: sum "+" sum`, all that can follow the call is what the callee can go on with itself.
    const bool is_last = resume == callee.again || place_nodes_[resume].size() == kPlaceHeader;
    place.calls->push_back({callee.start, is_last ? kNothing : resume});
  }
  return *place.calls;
}

int32_t Parser::shift(int32_t place, int32_t terminal_list) {
  int32_t target = shifts_.find(place, terminal_list);
  if (target != kUnknown) return target;
  const List nodes = place_nodes_[place], terminals = lexer_.terminal_lists[terminal_list];
  for (size_t index = kPlaceHeader; index < nodes.size(); ++index) {
    const Node& node = language_.rules.nodes[nodes[index]];
    if (node.kind != Node::Kind::kTerminal) continue;
    if (std::binary_search(terminals.begin(), terminals.end(), node.number))
      waiting_.push_back(node.next);
  }
  target = waiting_.empty() ? kNothing : close_place(places_[place].goal);
  shifts_.add(place, terminal_list, target);
  return target;
}

int32_t Parser::stack_of(const std::vector<int32_t>& threads) {
  const int32_t stack = stacks_.number(threads);
  if (static_cast<size_t>(stack) < stack_weights_.size()) return stack;
  int32_t weight = kNoWay;
  for (size_t index = 0; index < threads.size(); index += 2) {
    const int32_t place = threads[index];
    weight = std::min(
        weight,
        place == kDone ? 0 : farther(places_[place].weight, stack_weights_[threads[index + 1]]));
  }
  stack_weights_.push_back(weight);
  return stack;
}

int32_t Parser::close_row(int32_t flags) {
  visited_.clear();
  pushed_.clear();
  int64_t threads = kept_.size();
  const auto for_each_in = [&](int32_t stack, auto visit) {
    const List list = stacks_[stack];
    for (size_t index = 0; index < list.size(); index += 2)
      visit(pair_of(list[index], list[index + 1]));
  };
  // Most rows have so few threads that a list is quicker than a table.
  SmallVector<uint64_t, kFewThreads> few;
  const auto is_new = [&](int32_t place, int32_t stack) {
    if (std::find(few.begin(), few.end(), pair_of(place, stack)) != few.end()) return false;
    if (few.size() == kFewThreads) return visited_.add(place, stack);
    return few.push_back(pair_of(place, stack)), true;
  };
  const auto is_within_limit = [&] {
    return threads <= most_threads &&
           static_cast<int64_t>(pushed_.size()) <= kPushesPerThread * most_threads;
  };
  for (; !moved_.empty() && is_within_limit(); --lexer_.steps_left) {
    const int32_t place = first_of(moved_.back()), stack = second_of(moved_.back());
    moved_.pop_back();
    if (place == kDone) flags |= kComplete;
    if (place == kDone || !is_new(place, stack)) continue;
    ++threads;
    if (places_[place].is_final)
      for_each_in(stack, [&](uint64_t thread) { moved_.push_back(thread); });
    if (!places_[place].options.empty()) kept_.push_back(pair_of(place, stack));
    for (const Call call : calls(place)) {
      if (call.resume != kNothing) {
        pushed_.emplace_back(call.start, pair_of(call.resume, stack));
      } else {
        for_each_in(stack, [&](uint64_t thread) { pushed_.emplace_back(call.start, thread); });
      }
    }
  }
  bool is_too_large = !is_within_limit();
  lexer_.steps_left -= static_cast<int64_t>(moved_.size() + kStepsPerNode * pushed_.size());
  if (!is_too_large) sort_unique(pushed_);
  for (size_t index = 0; index < pushed_.size() && !is_too_large;) {
    const int32_t start = pushed_[index].first;
    for (numbers_.clear(); index < pushed_.size() && pushed_[index].first == start; ++index) {
      numbers_.push_back(first_of(pushed_[index].second)),
          numbers_.push_back(second_of(pushed_[index].second));
    }
    is_too_large = static_cast<int64_t>(numbers_.size()) / 2 > most_threads;
    kept_.push_back(pair_of(start, stack_of(numbers_)));
  }
  sort_unique(kept_);
  numbers_.assign(1, flags);
  int32_t bound = flags & kComplete ? 0 : kNoWay;
  for (const uint64_t thread : kept_) {
    numbers_.push_back(first_of(thread)), numbers_.push_back(second_of(thread));
    bound = std::min(
        bound, farther(options(first_of(thread))[0].weight, stack_weights_[second_of(thread)]));
  }
  moved_.clear(), kept_.clear();
  has_overflowed |= is_too_large;
  if (is_too_large) return kNothing;
  const int32_t row = rows_.number(numbers_);
  if (static_cast<size_t>(row) == row_facts_.size()) row_facts_.push_back({bound, kUnknown});
  return row;
}

int32_t Parser::start() {
  const int32_t place = goal(0).start;
  moved_.push_back(pair_of(place, stack_of({kDone, 0})));
  return close_row((language_.is_nullable(0) ? kComplete : 0) |
                   (language_.may_begin_ignored ? 0 : kTight));
}

int32_t Parser::after(int32_t row, int32_t terminal_list) {
  if (terminal_list == lexer_[kBetween].matched) return row;
  int32_t target = steps_.find(row, terminal_list);
  if (target != kUnknown) return target;
  bool is_tight = true, stays = false;
  for (const int32_t terminal : lexer_.terminal_lists[terminal_list]) {
    is_tight &= language_.terminals[terminal].is_tight;
    stays |= language_.terminals[terminal].is_ignored;
  }
  for (size_t index = 0; index < threads(row); ++index) {
    const auto [place, stack] = thread(row, index);
    const int32_t shifted = shift(place, terminal_list);
    if (shifted != kNothing) moved_.push_back(pair_of(shifted, stack));
    if (stays) kept_.push_back(pair_of(place, stack));
  }
  target = close_row((is_tight ? kTight : 0) | (stays && is_complete(row) ? kComplete : 0));
  steps_.add(row, terminal_list, target);
  return target;
}

int32_t Parser::after_terminal(int32_t row, int32_t terminal) {
  int32_t& list = single_lists_[terminal];
  if (list == kUnknown) list = lexer_.terminal_lists.number({terminal});
  return after(row, list);
}

int32_t Parser::united(const std::vector<int32_t>& rows) {
  int32_t flags = kTight;
  for (const int32_t row : rows) {
    flags = (flags & rows_[row][0] & kTight) | ((flags | rows_[row][0]) & kComplete);
    for (size_t index = 0; index < threads(row); ++index) {
      kept_.push_back(pair_of(thread(row, index).place, thread(row, index).stack));
    }
  }
  sort_unique(kept_);
  return close_row(flags);
}

const Opening& Parser::opening(int32_t row) {
  int32_t& number = row_facts_[row].opening;
  if (number != kUnknown) return openings_[number];
  numbers_.assign(1, rows_[row][0] & kTight);
  for (size_t index = 0; index < threads(row); ++index) {
    const int32_t place = thread(row, index).place;
    if (index == 0 || place != numbers_.back()) numbers_.push_back(place);
  }
  number = opening_places_.number(numbers_);
  if (static_cast<size_t>(number) < openings_.size()) return openings_[number];

  Opening& made = openings_.add();
  std::vector<int32_t> expected, greedy, others;
  for (size_t index = 1; index < numbers_.size(); ++index) {
    for (const Option option : options(numbers_[index])) expected.push_back(option.terminal);
  }
  sort_unique(expected);
  for (size_t index = 0; numbers_[0] != kTight && index < expected.size(); ++index) {
    const std::vector<int32_t>& ignored = language_.terminals[expected[index]].ignored;
    made.ignored.insert(made.ignored.end(), ignored.begin(), ignored.end());
  }
  sort_unique(made.ignored);
  made.ignored.shrink_to_fit();
  expected.insert(expected.end(), made.ignored.begin(), made.ignored.end());
  for (const int32_t one : expected) {
    const Terminal& terminal = language_.terminals[one];
    (terminal.document    ? made.documents
     : terminal.tokens    ? made.tokens
     : terminal.is_greedy ? greedy
                          : others)
        .push_back(one);
    made.first.unite(terminal.first);
  }
  made.greedy_start = lexer_.start(greedy), made.other_start = lexer_.start(others);
  for (const int32_t state : {made.greedy_start, made.other_start}) {
    if (state != kNothing) made.starts.push_back(state);
  }
  other_bytes_ +=
      sizeof(Opening) + 4 * (made.ignored.size() + made.documents.size() + made.tokens.size());
  return made;
}

}  // namespace constrain::context_free
