#include "context_free/lexer.hpp"

namespace constrain::context_free {
namespace {

// A detour is a few characters long, so only the nearest states are worth a look.
constexpr size_t kMostDetourStates = 64;
// Few keywords go on with these, so they lead from the start of one to a plain identifier.
constexpr std::string_view kLeavingKeywords = "qQ_";
const std::vector<Route> kNoRoutes;

}  // namespace

Lexer::Lexer(const Language& language)
    : language_(language),
      closure_(language.text.nodes.size()),
      terminal_words_(language.terminals.size()),
      moved_(language.class_count()) {
  for (char32_t character = 0; character < 0x80; ++character) {
    narrow_ = std::max(narrow_, language.class_of(character) + 1);
  }
  Outlook any;
  for (const Terminal& terminal : language.terminals) any.unite(terminal.first);
  members_.number({});
  states_.add({terminal_lists.number({}), false, any});
  routes_.add();
}

size_t Lexer::bytes() const {
  return terminal_lists.bytes() + members_.bytes() + spellings_.bytes() + other_bytes_ +
         states_.size() * sizeof(LexerState) + routes_.size() * sizeof(Routes) +
         4 * table_.capacity() + 8 * wide_.capacity() + 4 * language_.text.nodes.size();
}

int32_t Lexer::start(const std::vector<int32_t>& terminals) {
  std::vector<int32_t> waiting;
  for (const int32_t terminal : terminals) waiting.push_back(language_.text.entries[terminal]);
  found_.clear();
  // A terminal that matches the empty text is optional in its rule, and does not match it here.
  closure_.run(language_.text, waiting, [&](int32_t node) {
    if (language_.text.nodes[node].kind != Node::Kind::kEnd) found_.push_back(node);
  });
  waiting = found_;
  return state_of(waiting);
}

int32_t Lexer::state_of(std::vector<int32_t>& waiting) {
  const std::vector<Node>& nodes = language_.text.nodes;
  const auto is_lazy_end = [&](int32_t node) {
    return nodes[node].kind == Node::Kind::kEnd && language_.terminals[nodes[node].owner].is_lazy;
  };
  found_.clear();
  closure_.run(language_.text, waiting, [&](int32_t node) {
    if (language_.text_distances[node] != kNoWay) found_.push_back(node);
  });
  if (found_.empty()) return kNothing;
  steps_left -= kStepsPerNode * static_cast<int64_t>(found_.size());
  if (std::any_of(found_.begin(), found_.end(), is_lazy_end)) {
    found_.erase(std::remove_if(found_.begin(), found_.end(), std::not_fn(is_lazy_end)),
                 found_.end());
  }
  if (found_.size() > 1) {
    language_.text.copies.drop_outdone(found_);
    std::sort(found_.begin(), found_.end());
  }
  const int32_t number = members_.number(found_);
  if (number < size()) return number;

  LexerState state{kNothing, language_.terminals[nodes[found_[0]].owner].is_greedy, {}};
  matched_.clear();
  for (const int32_t node : found_) {
    if (nodes[node].kind != Node::Kind::kEnd) continue;
    matched_.push_back(nodes[node].owner);
    state.followers.unite(language_.terminals[nodes[node].owner].followers);
  }
  if (!matched_.empty()) state.matched = terminal_lists.number(matched_);
  states_.add(state);
  routes_.add();
  return number;
}

void Lexer::expand(int32_t number) {
  for (const int32_t at : members_[number]) {
    const Node& node = language_.text.nodes[at];
    if (node.kind != Node::Kind::kCharacter) continue;
    for (const int32_t member : language_.classes->of_set[node.number]) {
      if (moved_[member].empty()) taken_.push_back(member);
      moved_[member].push_back(node.next);
    }
  }
  std::sort(taken_.begin(), taken_.end());
  LexerState state = states_[number];
  state.is_expanded = true, state.table = table_.size(), state.wide_begin = wide_.size();
  table_.resize(table_.size() + narrow_, kNothing);
  // Most classes move the same nodes as some other, such as the letters that begin no keyword.
  last_moved_.clear();
  int32_t target = kNothing;
  for (const int32_t member : taken_) {
    if (moved_[member] != last_moved_)
      last_moved_ = moved_[member], target = state_of(moved_[member]);
    moved_[member].clear();
    if (target == kNothing) continue;
    if (member < narrow_) table_[state.table + member] = target;
    if (member >= narrow_) wide_.push_back(pair_of(member, target));
    state.takes.unite(language_.class_outlooks[member]);
    state.loops |= target == number;
  }
  taken_.clear();
  state.wide_end = wide_.size();
  state.leaves = state.loops ? Outlook() : Outlook::of_first_bytes(ByteSet::all());
  state.leaves.add(Outlook::kUnfinished);
  for (int32_t member = 0; state.loops && member < language_.class_count(); ++member) {
    if (member != Alphabet::kSurrogates && next(state, member) != number)
      state.leaves.unite(language_.class_outlooks[member]);
  }
  states_[number] = state;
}

int32_t Lexer::next_wide(const LexerState& state, int32_t character_class) const {
  const auto end = wide_.begin() + state.wide_end;
  const auto found =
      std::lower_bound(wide_.begin() + state.wide_begin, end, pair_of(character_class, 0));
  return found != end && first_of(*found) == character_class ? second_of(*found) : kNothing;
}

int32_t Lexer::add_word(Word word) {
  other_bytes_ += sizeof(Word) + word.text.size() + 4 * word.classes.size() + 32;
  words_.add(std::move(word));
  return static_cast<int32_t>(words_.size()) - 1;
}

int32_t Lexer::word_number(std::vector<int32_t> characters) {
  const size_t spelling = spellings_.number(characters);
  if (spelling == spelled_words_.size()) {
    spelled_words_.push_back(add_word(language_.word_of(std::move(characters), splitter_)));
  }
  return spelled_words_[spelling];
}

int32_t Lexer::after(int32_t state, int32_t word) {
  for (const int32_t member : words_[word].classes) {
    if (steps_left < 0 || (state = next(state, member)) == kNothing) return kNothing;
  }
  return state;
}

const std::vector<int32_t>& Lexer::words_of(int32_t terminal) {
  std::optional<std::vector<int32_t>>& words = terminal_words_[terminal];
  if (words) return *words;
  words.emplace();
  if (language_.terminals[terminal].body == kNothing) {
    words->push_back(add_word(language_.terminals[terminal].word));
    return *words;
  }
  const int32_t first = start({terminal});
  for (int32_t member = 0; first != kNothing && member < language_.class_count(); ++member) {
    const int32_t second = next(first, member);
    // A character that leads nowhere new serves only to part the word from a greedy one.
    if (second == kNothing || (second == first && !language_.has_greedy)) continue;
    uint64_t nearest = UINT64_MAX;
    for (const int32_t node : members_[second]) {
      nearest = std::min(nearest, pair_of(language_.text_distances[node], node));
    }
    std::vector<int32_t> characters{member};
    language_.append_shortest(second_of(nearest), characters);
    words->push_back(word_number(std::move(characters)));
  }
  const auto rank = [&](int32_t word) {
    const Word& one = words_[word];
    return std::tuple(one.weight(), one.classes.size(), language_.class_ranks[one.classes[0]]);
  };
  std::stable_sort(words->begin(), words->end(),
                   [&](int32_t left, int32_t right) { return rank(left) < rank(right); });
  return *words;
}

// No token may ever stop within the rest of a tool's name, so its states are not made for an
// ending.
int32_t Lexer::skip_literal(int32_t state, size_t& read) {
  if (members_[state].size() > 1) return state;
  const std::vector<Node>& nodes = language_.text.nodes;
  int32_t node = members_[state][0];
  if (nodes[node].kind == Node::Kind::kEnd) return state;  // That of a lazy terminal.
  for (; nodes[nodes[node].next].kind == Node::Kind::kCharacter; ++read) node = nodes[node].next;
  if (node == members_[state][0]) return state;
  waiting_.assign(1, node);
  return state_of(waiting_);
}

Route Lexer::route_through(int32_t state, int32_t node) {
  std::vector<int32_t> characters;
  language_.append_shortest(node, characters);
  for (size_t read = 0; read < characters.size(); ++read) {
    if (steps_left < 0) return {kUnknown, kNothing};
    state = skip_literal(state, read);
    const int32_t target = next(state, characters[read]);
    if (target == kNothing) {
      characters.resize(read);  // A lazy terminal has matched on the way.
    } else {
      state = target;
    }
  }
  return {add_word(language_.rough_word_of(std::move(characters), splitter_)), state};
}

Route Lexer::first_route(int32_t state) {
  Route& route = routes_[state].first;
  if (route.word != kUnknown) return route;
  if (state == kBetween) return route = {word_number({}), state};
  for (const char character : expanded(state).loops ? "" : kLeavingKeywords) {
    const int32_t member = language_.class_of(character), target = next(state, member);
    if (target == kNothing || states_[target].matched == kNothing) continue;
    if (next(target, member) == target) return route = {word_number({member}), target};
  }
  uint64_t nearest = UINT64_MAX;
  for (const int32_t node : members_[state]) {
    nearest = std::min(nearest, pair_of(language_.text_distances[node], node));
  }
  return route = route_through(state, second_of(nearest));
}

const std::vector<Route>& Lexer::routes(int32_t state) {
  std::optional<std::vector<Route>>& all = routes_[state].all;
  if (all) return *all;
  std::vector<int32_t> nearest;  // A terminal's nodes are neighbours.
  for (const int32_t node : members_[state]) {
    const std::vector<Node>& nodes = language_.text.nodes;
    if (nearest.empty() || nodes[nearest.back()].owner != nodes[node].owner) {
      nearest.push_back(node);
    } else if (language_.text_distances[node] < language_.text_distances[nearest.back()]) {
      nearest.back() = node;
    }
  }
  all.emplace();
  for (const int32_t node : nearest) {
    const Route route = route_through(state, node);
    if (route.word == kUnknown) return all.reset(), kNoRoutes;
    if (all->empty() || words_[all->back().word].text != words_[route.word].text)
      all->push_back(route);
  }
  other_bytes_ += all->capacity() * sizeof(Route);
  return *all;
}

const std::vector<Route>& Lexer::detours(int32_t state) {
  std::optional<std::vector<Route>>& detours = routes_[state].detours;
  if (detours) return *detours;
  detours.emplace();
  std::vector<std::pair<int32_t, std::vector<int32_t>>> met{{state, {}}};
  Lists kinds;
  for (size_t index = 0; index < met.size(); ++index) {
    const int32_t at = met[index].first;
    std::vector<int32_t> kind{states_[at].matched};
    for (int32_t member = 0; member < language_.class_count(); ++member) {
      const int32_t target = next(at, member);
      if (target == kNothing) continue;
      kind.push_back(member);
      const auto is_target = [&](const auto& entry) { return entry.first == target; };
      if (met.size() == kMostDetourStates || std::any_of(met.begin(), met.end(), is_target))
        continue;
      met.emplace_back(target, std::vector(met[index].second));
      met.back().second.push_back(member);
    }
    const int32_t known = kinds.size();
    if (kind[0] != kNothing && kinds.number(kind) == known && index > 0) {
      detours->push_back({word_number(met[index].second), at});
    }
  }
  other_bytes_ += detours->capacity() * sizeof(Route);
  return *detours;
}

}  // namespace constrain::context_free
