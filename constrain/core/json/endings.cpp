#include "json/endings.hpp"

#include <utility>

namespace constrain {
namespace {

// Of the words that an open string may become, so many of the most promising are counted.
constexpr size_t kWordsCompared = 8;
// A free string that lacks more characters than this is padded by arithmetic.
constexpr int64_t kLongestWrittenPadding = 64;

// The numbers of a JSON text that begins outside any string, as they are captured.
std::unordered_set<std::string> numbers_in(std::string_view text) {
  std::unordered_set<std::string> numbers;
  for (size_t at = 0; at < text.size();) {
    std::string number;
    while (at < text.size() && continues_number(number, text[at])) number += text[at++];
    if (!number.empty()) {
      numbers.insert(captured_number(number));
    } else if (text[at++] == '"') {
      while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
      ++at;
    }
  }
  return numbers;
}

}  // namespace

std::optional<Way> Endings::way_after(const State& open, const State& closed) {
  Way way;
  way.stop = &closed;
  if (closed.needs_search()) {
    const Search& search = planner.search(closed);
    if (search.status != Search::Status::kFound) return std::nullopt;
    way.searched = search.text, way.stop = &search.stop;
  }
  if (open.phase == Phase::kString && tables_.quoted) way.quote = "\"";
  return way;
}

Endings::NewNumber& Endings::new_number(const State& open, int32_t shape) {
  NewNumber& known = new_numbers_[{open.frame.get(), shape}];
  if (known.frame || !is_spellable_) return known;
  known.frame = open.frame, known.closed = open;
  if (stepper_.end_anonymous_number(known.closed, shape)) known.way = way_after(open, known.closed);
  if (known.way) known.written = numbers_in(known.way->searched);
  return known;
}

bool Endings::pads(const State& open, const TextRule& rule, const TextPlace& place) const {
  return rule.dfa().universal() && rule.minimum() - place.length > kLongestWrittenPadding &&
         is_plain(stepper_, open) && !open.keeps_text;
}

bool Endings::end_string(Way& way, const State& open, const TextRule& rule,
                         const TextPlace& place) const {
  way.padding = pads(open, rule, place) ? rule.minimum() - place.length - 1 : 0;
  const TextPlace padded{place.state, place.length + way.padding, place.decoder};
  return stepper_.speller.any_ending(rule, padded, [&](const std::string& characters) {
    way.bytes = stepper_.speller.spell_ending(rule, padded, characters);
    return true;
  });
}

std::optional<bool> Endings::try_ending(const State& state, uint32_t scanner,
                                        const std::string& bytes, const Visit& visit) {
  State closed = state;
  std::string written;
  if (!planner.moves().apply(
          closed, {Move::Action::kEndScalar, bytes, static_cast<int32_t>(scanner)}, written)) {
    return std::nullopt;
  }
  std::optional<Way> way = way_after(state, closed);
  if (!way) return std::nullopt;
  way->bytes = bytes;
  way->may_begin_with_space = bytes.empty() && state.phase == Phase::kNumber;
  // A way that the vocabulary cannot write is none.
  if (!is_spellable_ && !cost(*way)) return std::nullopt;
  return visit(*way);
}

bool Endings::any_way_by_arithmetic(const State& state, uint32_t index, const Visit& visit) {
  const Scanner& scanner = state.scanners[index];
  const Frame& frame = *state.frame;
  const Speller& speller = stepper_.speller;
  if (state.phase == Phase::kNumber) {
    const auto ending = stepper_.number_ending(frame, scanner.shape, state.text);
    return ending && try_ending(state, index, *ending, visit) == true;
  }
  if (!scanner.rule) {
    std::vector<std::pair<int64_t, uint32_t>> words;
    any_word_bound(stepper_, state, scanner, [&](uint32_t rank, Cost cost) {
      words.emplace_back(cost.tokens, rank);
      return false;
    });
    // The bound may have come from any of the first few.
    const auto first_few = std::min(words.size(), kWordsCompared);
    std::vector<std::pair<int64_t, uint32_t>> chosen(first_few);
    std::partial_sort_copy(words.begin(), words.end(), chosen.begin(), chosen.end());
    for (size_t at = 0; state.in_key && at < first_few; ++at) {
      if (std::find(chosen.begin(), chosen.end(), words[at]) == chosen.end())
        chosen.push_back(words[at]);
    }
    return has_any(chosen, [&](const auto& one) {
      const std::string_view word = tables_.shapes[scanner.shape].words[one.second];
      return try_ending(state, index, speller.spell(word.substr(state.offset), state.decoder),
                        visit) == true;
    });
  }

  const TextRule& rule = *scanner.rule;
  const TextPlace place = state.place(scanner);
  if (pads(state, rule, place)) {
    State closed = state;
    closed.scanners.keep_only(index);
    std::optional<Way> way =
        stepper_.end_anonymous_string(closed) ? way_after(state, closed) : std::nullopt;
    return way && end_string(*way, state, rule, place) && visit(*way);
  }
  std::optional<std::string> bytes;
  speller.any_ending(rule, place, [&](const std::string& ending) {
    if (state.keeps_text) {
      const std::string text = state.text + ending;
      if (state.must_differ() && stepper_.excluded(state, scanner, text)) return false;
      if (frame.may_repeat() && frame.mentioned().contains(text)) return false;
    }
    bytes = speller.spell_ending(rule, place, ending);
    return true;
  });
  return bytes && try_ending(state, index, *bytes, visit) == true;
}

bool Endings::any_way_by_search(const State& state, uint32_t index, const Visit& visit) {
  const Scanner& scanner = state.scanners[index];
  const Frame& frame = *state.frame;
  // All the numbers that are new share one search.
  if (state.phase == Phase::kNumber && frame.capture) {
    if (NewNumber& known = new_number(state, scanner.shape); known.way) {
      const size_t used = frame.used() + known.written.size();
      const auto is_used = [&](double value) {
        const std::string number = captured_number(value);
        return frame.memory.contains(number) || frame.mentioned().contains(number) ||
               known.written.count(number);
      };
      if (auto ending =
              tables_.shapes[scanner.shape].number->unused_ending(state.text, used, is_used)) {
        Way way = *known.way;
        way.bytes = std::move(*ending);
        if (visit(way)) return true;
      }
    }
  }

  const Moves& moves = planner.moves();
  moves.rewind();
  std::vector<Move> endings = moves.scalar_endings(state, index, 1);
  for (size_t at = 0; at < endings.size(); ++at) {
    if (const auto verdict = try_ending(state, index, endings[at].bytes, visit)) return *verdict;
    // Masks judge many tokens of an open string at once, by one ending. So another is tried
    // only if this one was at fault: it repeated a string, or it is a word or a number.
    if (scanner.rule && !(frame.capture && frame.mentioned().has_prefix(state.text))) break;
    if (at == 0) endings = moves.scalar_endings(state, index, Planner::tries_at(state));
  }
  return false;
}

bool Endings::any_way(const State& state, const Visit& visit) {
  if (state.in_scalar()) {
    // The planner's moves also know how to get round what a vocabulary lacks.
    const bool searches = !is_plain(stepper_, state);
    for (uint32_t scanner = 0; scanner < state.scanners.size(); ++scanner) {
      if (searches ? any_way_by_search(state, scanner, visit)
                   : any_way_by_arithmetic(state, scanner, visit))
        return true;
    }
    return false;
  }

  const bool has_gap = state.gap == Gap::kEmpty && state.phase != Phase::kKeyword;
  const auto from_scalar = [&](const State& begun) {
    return any_way(begun, [&](Way& way) {
      if (begun.phase == Phase::kString) way.bytes.insert(0, "\"");
      way.may_begin_with_space = has_gap;
      return visit(way);
    });
  };
  State closed = state;
  std::string bytes;
  if (!state.needs_search()) {
    if (state.phase == Phase::kKey) return stepper_.step(closed, '"') && from_scalar(closed);
    if (awaits_unused_scalar(tables_, state)) return stepper_.any_scalar_item(state, from_scalar);
    if (state.phase == Phase::kKeyword) {
      bytes = stepper_.keyword_rest(state);
      if (!stepper_.step(closed, bytes)) return false;
    }
  }
  std::optional<Way> way = way_after(state, closed);
  if (!way) return false;
  way->bytes = std::move(bytes), way->may_begin_with_space = has_gap;
  return visit(*way);
}

// Cuts the whole of an ending into tokens.
int64_t Endings::split(const Way& way, const std::string& text, bool first) {
  std::vector<bool> gaps;
  if (!is_spellable_ && tables_.whitespace && !text.empty()) {
    // Whitespace may stand next to any punctuation outside strings.
    const auto punctuation = [](char byte) { return ByteSet::of("{}[],:").has(byte); };
    const size_t scalar = way.bytes.size() + way.quote.size();
    gaps.resize(text.size());
    bool in_string = false, escaped = false;
    for (size_t at = scalar; at < text.size(); ++at) {
      gaps[at] =
          at == scalar || (!in_string && (punctuation(text[at]) || punctuation(text[at - 1])));
      in_string ^= text[at] == '"' && !escaped;
      escaped = text[at] == '\\' && !escaped;
    }
    gaps[0] = way.may_begin_with_space;
  }
  return splitter_.count(text, gaps, first);
}

std::optional<Cost> Endings::cost(Way& way) {
  if (!is_spellable_) {
    // Pieces of such an ending say little about the whole.
    if (!way.rest)
      closer_.add_ending(way.rest.emplace(Piece::written_out(kLongestEnding)), *way.stop,
                         *way.stop);
    if (way.rest->has_failed()) return std::nullopt;
    const std::string text = way.text() + way.rest->head;
    // Writing a byte is cheaper than a step of the search, which copies a state.
    planner.spend(static_cast<int64_t>(text.size()) / 4);
    const int64_t tokens = split(way, text, false);
    return tokens == kUnbounded ? std::nullopt : std::optional(Cost{tokens});
  }
  Counter& counter = closer_.counter;
  if (!way.rest) {
    Piece closing;
    closer_.add_ending(closing, *way.stop, *way.stop);
    // The bound may cut the same text at better places, and a cost must never be above it.
    if (const int64_t most = bound_of(stepper_, *way.stop).tokens; counter.count(closing) > most) {
      counter.skip(closing = Piece(), most);
    }
    Piece& rest = way.rest.emplace();
    counter.add(rest, way.quote), counter.add(rest, way.searched), counter.add(rest, closing);
  }
  Piece piece;
  counter.add(piece, way.bytes);
  if (way.padding > kLongestEnding) counter.skip(piece, kUnbounded);
  if (way.padding > 0) counter.skip(piece, tables_.survey->padding_tokens(way.padding));
  counter.add(piece, *way.rest);
  return Cost{counter.count(piece)};
}

Cost Endings::bound(const Way& way) const {
  if (!is_spellable_) return {kUnbounded};
  const auto bytes =
      static_cast<int64_t>(way.bytes.size() + way.quote.size() + way.searched.size());
  return {plus(plus(bytes, way.padding), bound_of(stepper_, *way.stop).tokens)};
}

std::optional<Cost> Endings::judge(const State& state, Budget budget) {
  if (const std::optional<Cost> bound = bound_within(stepper_, state, budget)) return bound;
  std::optional<Cost> best;
  bool may_bound = is_spellable_ && state.needs_search();
  any_way(state, [&](Way& way) {
    // The first way of a search has a bound too.
    if (std::exchange(may_bound, false) && budget.covers(bound(way)))
      return best = bound(way), true;
    const std::optional<Cost> found = cost(way);
    if (found && (!best || found->tokens < best->tokens)) best = found;
    return best && budget.covers(*best);
  });
  return best;
}

std::optional<Endings::Written> Endings::written(const State& state, bool first) {
  std::optional<Way> best;
  State stop;
  int64_t least = kUnbounded;
  any_way(state, [&](Way& way) {
    // At the start there is one way, and the first token may make up for one that is lacking.
    const std::optional<Cost> found = first && !state.in_scalar() ? Cost() : cost(way);
    if (found && (!best || found->tokens < least))
      best = way, stop = *way.stop, least = found->tokens;
    return false;
  });
  if (!best || best->padding > kLongestEnding) return std::nullopt;
  const std::string text = best->text();
  State actual = state;
  if (!stepper_.step(actual, text)) return std::nullopt;
  // Later on, a limit has already let the ending in, and that bounds its length.
  Piece rest = Piece::written_out(first || least > kMostTokens ? kLongestEnding : kUnbounded);
  closer_.add_ending(rest, stop, actual);
  if (rest.has_failed()) return std::nullopt;
  best->stop = nullptr;
  return Written{text + rest.head, std::move(*best)};
}

std::optional<std::vector<Token>> Endings::tokens(const State& state, bool first) {
  const std::optional<Written> ending = written(state, first);
  if (!ending || split(ending->way, ending->text, first) == kUnbounded) return std::nullopt;
  return splitter_.tokens({});
}

}  // namespace constrain
