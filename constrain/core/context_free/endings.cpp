#include "context_free/endings.hpp"

namespace constrain::context_free {
namespace {

// Nearly every ending is found at the first try, so this only stops a hopeless search.
constexpr int32_t kMostTries = 500;
// A try takes about as long as this many of the steps that a mask counts.
constexpr int64_t kStepsPerTry = 32;
// Tokens that span words are looked for only so far ahead, which keeps a cost from growing dearer
// to find with the depth of the stack.
constexpr size_t kCloselyCountedBytes = 96;

}  // namespace

// Best first, over whole terminals. It stops at each spot whose bound is below that of its origin.
class Endings::Search {
 public:
  Search(Endings& endings, Reading origin)
      : endings_(endings),
        language_(endings.language_),
        lexer_(endings.lexer_),
        parser_(endings.parser_) {
    spots_.push_back(
        {origin, parser_.after(origin.row, lexer_[origin.state].matched), kNothing, kNothing, 0});
    expand(0);
  }

  Reading origin() const { return spots_[0].reading; }
  bool gave_up = false;
  std::optional<std::pair<int32_t, int32_t>> swallowed;

  // The spot whose ending is wanted, if any is left.
  std::optional<Reading> candidate() {
    while (candidate_ == kNothing && !tries_.empty()) {
      if (++tried_ > kMostTries || (endings_.steps_left -= kStepsPerTry) < 0)
        return gave_up = true, std::nullopt;
      std::pop_heap(tries_.begin(), tries_.end());
      const Try one = *(tries_.end() - 1);
      tries_.pop_back();
      attempt(one);
    }
    if (candidate_ == kNothing) return std::nullopt;
    return spots_[candidate_].reading;
  }
  void reject() { candidate_ = kNothing; }
  // The origin's ending, given the candidate's.
  int32_t lead_to(int32_t ending) {
    for (int32_t at = candidate_; at != 0; at = spots_[at].parent) {
      ending = endings_.prepend(spots_[at].word, ending);
    }
    return ending;
  }

 private:
  struct Spot {
    Reading reading;
    int32_t row;  // After the terminals that have matched.
    int32_t parent, word, spent;
  };
  // An option of one thread, or one of these.
  static constexpr int32_t kIgnored = -1, kDetour = -2;
  struct Try {
    int32_t estimate, spot, terminal, thread, index;

    // Numbers of rows and threads depend on earlier requests, so they must not break a tie.
    bool operator<(const Try& other) const {
      return std::tie(other.estimate, spot, other.terminal) <
             std::tie(estimate, other.spot, terminal);
    }
  };

  void push(Try one) {
    tries_.push_back(one);
    std::push_heap(tries_.begin(), tries_.end());
  }
  void push_option(int32_t spot, int32_t thread, int32_t index) {
    const auto [place, stack] = parser_.thread(spots_[spot].row, thread);
    const std::vector<Option>& options = parser_.options(place);
    if (static_cast<size_t>(index) == options.size()) return;
    const int32_t rest = farther(options[index].weight, parser_.stack_weight(stack));
    push({farther(spots_[spot].spent, rest), spot, options[index].terminal, thread, index});
  }

  void expand(int32_t spot) {
    const Spot here = spots_[spot];
    for (size_t thread = 0; thread < parser_.threads(here.row); ++thread)
      push_option(spot, thread, 0);
    endings_.steps_left -= parser_.threads(here.row);
    const int32_t least = farther(here.spent, parser_.bound(here.row));
    const auto last = static_cast<int32_t>(language_.terminals.size());

    for (const int32_t terminal : parser_.opening(here.row).ignored) {
      const int32_t weight = language_.terminal_weights[terminal];
      if (weight != kNoWay) push({farther(least, weight), spot, terminal - last, kIgnored, 0});
    }
    if (here.reading.state != kBetween && !has_detoured_)
      push({farther(least, 2), spot, last, kDetour, 0});
  }

  void attempt(Try one) {
    const Spot here = spots_[one.spot];
    if (one.thread == kDetour) {
      const std::vector<Route>& detours = lexer_.detours(here.reading.state);
      if (static_cast<size_t>(one.index) == detours.size()) return;
      const Route route = detours[one.index++];
      push(one);
      has_detoured_ = true;
      reach(one.spot, route.word, {here.reading.row, route.end});
      has_detoured_ = false;
      return;
    }
    if (one.thread != kIgnored) push_option(one.spot, one.thread, one.index + 1);
    const int32_t number =
        one.thread == kIgnored ? one.terminal + language_.terminals.size() : one.terminal;
    const Terminal& terminal = language_.terminals[number];
    bool is_swallowed = false;
    for (const int32_t word : lexer_.words_of(number)) {
      const Word& written = lexer_.word(word);
      if (written.weight() >= kVeryFar) continue;
      if (!written.classes.empty() &&
          !lexer_.may_end_before(here.reading.state, written.classes[0])) {
        is_swallowed = true;
        continue;
      }
      if (terminal.body == kNothing)
        return reach(one.spot, word, {parser_.after_terminal(here.row, number), kBetween});
      const Opening& opening = parser_.opening(here.row);
      const int32_t end =
          lexer_.after(terminal.is_greedy ? opening.greedy_start : opening.other_start, word);
      if (end == kNothing || lexer_[end].matched == kNothing) continue;
      // A lazy terminal may claim the word for itself, though it leaves another word alone.
      const List matched = lexer_.terminal_lists[lexer_[end].matched];
      if (std::count(matched.begin(), matched.end(), number))
        return reach(one.spot, word, {here.row, end});
    }
    if (is_swallowed && !swallowed && one.thread != kIgnored) {
      swallowed = {lexer_.terminal_lists[lexer_[here.reading.state].matched][0], number};
    }
  }

  void reach(int32_t parent, int32_t word, Reading reading) {
    const std::optional<Reading> spot = endings_.spot_of(reading);
    gave_up |= !spot;
    const auto is_same = [&](const Spot& other) { return other.reading == spot; };
    if (!spot || std::any_of(spots_.begin(), spots_.end(), is_same)) return;
    const int32_t row = parser_.after(spot->row, lexer_[spot->state].matched);
    const int32_t spent = farther(spots_[parent].spent, lexer_.word(word).weight());
    if (spent >= kVeryFar) return;
    spots_.push_back({*spot, row, parent, word, spent});
    if (parser_.bound(row) < parser_.bound(spots_[0].row)) {
      candidate_ = spots_.size() - 1;
    } else {
      expand(spots_.size() - 1);
    }
  }

  Endings& endings_;
  const Language& language_;
  Lexer& lexer_;
  Parser& parser_;
  SmallVector<Spot, 4> spots_;
  SmallVector<Try, 10> tries_;
  int32_t candidate_ = kNothing, tried_ = 0;
  bool has_detoured_ = false;  // The detours of a detour's end are the same ones.
};

Endings::Endings(const Language& language, Lexer& lexer, Parser& parser)
    : steps_left(lexer.steps_left),
      language_(language),
      lexer_(lexer),
      parser_(parser),
      splitter_(language.index) {}

Endings::~Endings() = default;

size_t Endings::bytes() const {
  return cells_.capacity() * sizeof(Cell) + searches_.capacity() * sizeof(Search) + known_.bytes() +
         close_counts_.bytes();
}

std::optional<Reading> Endings::spot_of(Reading reading) {
  if (reading.row == kNothing) return std::nullopt;
  const int32_t row = parser_.after(reading.row, lexer_[reading.state].matched);
  if (row == kNothing) return std::nullopt;
  const bool may_swallow =
      lexer_[reading.state].is_greedy && !lexer_.expanded(reading.state).takes.empty();
  return may_swallow ? reading : Reading{row, kBetween};
}

int32_t Endings::prepend(int32_t word, int32_t rest) {
  const Word& first = lexer_.word(word);
  const int32_t tokens =
      first.needs_more ? count_closely(word, rest) : farther(first.tokens, cells_[rest].tokens);
  cells_.push_back({word, rest, tokens, farther(first.reserve, cells_[rest].reserve)});
  return static_cast<int32_t>(cells_.size()) - 1;
}

int32_t Endings::ending_of(Reading reading) {
  int32_t ending = known_.find(reading.row, reading.state);
  if (ending != kUnknown) return ending;
  const auto without_search = [&](Reading spot) {
    const int32_t known = known_.find(spot.row, spot.state);
    if (known != kUnknown) return known;
    const int32_t row = parser_.after(spot.row, lexer_[spot.state].matched);
    return parser_.is_complete(row) ? kEnd : parser_.bound(row) > kMostTokens ? kNone : kUnknown;
  };
  const std::optional<Reading> origin = spot_of(reading);
  ending = origin ? without_search(*origin) : kAbandoned;
  std::vector<Search>& searches = searches_;
  searches.clear();
  if (ending == kUnknown) searches.emplace_back(*this, *origin);
  while (!searches.empty()) {
    Search& search = searches.back();
    const std::optional<Reading> candidate = search.candidate();
    if (steps_left < 0) return kAbandoned;
    if (!candidate) {
      ending = search.gave_up ? kAbandoned : kNone;
      if (!swallowed) swallowed = search.swallowed;
    } else if ((ending = without_search(*candidate)) == kUnknown) {
      searches.emplace_back(*this, *candidate);
      continue;
    } else if (ending < kEnd) {
      search.gave_up |= ending == kAbandoned;
      search.reject();
      continue;
    } else {
      ending = search.lead_to(ending);
    }
    known_.add(search.origin().row, search.origin().state, ending);
    searches.pop_back();
  }
  known_.add(reading.row, reading.state, ending);
  return ending;
}

int32_t Endings::count_closely(int32_t word, int32_t rest) {
  int32_t tokens = close_counts_.find(word, rest);
  if (tokens != kUnknown) return tokens;
  std::string text = lexer_.word(word).text;
  int32_t later = rest;
  for (; later != kEnd && (text.size() < kCloselyCountedBytes || text.back() == ' ');
       later = cells_[later].rest) {
    text += lexer_.word(cells_[later].word).text;
  }
  if (later == kEnd) language_.final_markers.cut_from(text);
  steps_left -= text.size();
  tokens = farther(std::min<int64_t>(splitter_.count(text), kVeryFar), cells_[later].tokens);
  close_counts_.add(word, rest, tokens);
  return tokens;
}

Endings::Way Endings::cheapest_way(Reading reading, int64_t budget) {
  Way cheapest{kNothing, kNone, kNoWay};
  const auto is_enough = [&](Route route) {
    if (route.word == kUnknown) return gave_up = true, false;
    const int32_t rest = ending_of({reading.row, route.end});
    gave_up |= rest == kAbandoned;
    if (rest < kEnd) return false;
    int32_t tokens = farther(lexer_.word(route.word).tokens, cells_[rest].tokens);
    if (tokens > budget || tokens >= kVeryFar) tokens = count_closely(route.word, rest);
    if (tokens > kMostTokens) return false;
    if (tokens < cheapest.tokens) cheapest = {route.word, rest, tokens};
    return tokens <= budget;
  };
  if (is_enough(lexer_.first_route(reading.state))) return cheapest;
  for (const Route route : lexer_.routes(reading.state)) {
    --steps_left;
    if (is_enough(route)) break;
  }
  return cheapest;
}

Cost Endings::cost(Reading reading, Budget budget) {
  const int32_t tokens = cheapest_way(reading, budget.tokens).tokens;
  return {tokens == kNoWay ? kUnbounded : tokens};
}

int64_t Endings::reserve(Reading reading) {
  const Route route = lexer_.first_route(reading.state);
  const int32_t rest = route.word == kUnknown ? kAbandoned : ending_of({reading.row, route.end});
  return rest < kEnd ? 0 : cells_[rest].reserve;
}

void Endings::write(Reading reading, MarkedText& text) {
  const Way way = cheapest_way(reading, -1);
  for (Cell cell{way.word, way.rest, 0, 0}; cell.word != kNothing; cell = cells_[cell.rest]) {
    text.append(lexer_.word(cell.word));
  }
  language_.final_markers.cut_from(text.text);
}

}  // namespace constrain::context_free
