// The tokens of an open string.
#include <utility>

#include "json/mask_builder.hpp"
#include "support/numbering.hpp"

namespace constrain {

void MaskBuilder::take_string(const Trie& trie, uint32_t node, const State& state) {
  Corrections corrections{{}, false, false, false};
  bool all_fit = is_plain(state);
  for (const Scanner& scanner : state.scanners) {
    if (!scanner.rule) continue;
    all_fit = all_fit && surely_fits_within(state, scanner);
    corrections.every_quote |= quoted_ && state.in_key && stepper_.key_matters(*scanner.rule);
    corrections.may_overreach |= state.must_differ() && !scanner.rule->endless();
    corrections.quotes_only |= scanner.rule->unrestricted();
  }
  corrections.quotes_only &= all_fit;

  State readings = state;
  readings.scanners.retain([](const Scanner& scanner) { return scanner.rule; });
  std::vector<std::shared_ptr<const Run>> runs;
  for (const Scanner& scanner : readings.scanners) {
    if (!may_step(state)) break;
    auto run =
        lexicon_.text_run(trie, node, *scanner.rule, state.place(scanner), quoted_, kFollowers);
    const auto is_alike = [&](const Scanner& other) {
      return other.rule == scanner.rule && other.state == scanner.state;
    };
    const bool is_repeated =
        std::any_of(std::as_const(readings.scanners).begin(), &scanner, is_alike);
    steps_left_ -= is_repeated ? 0 : run->steps;
    if (!all_fit) {
      State alone = readings;
      alone.scanners.keep_only(runs.size());
      take_by_ending(trie, node, alone, *run, is_repeated);
    } else if (!is_repeated) {
      writer_.add(run->inside);
    }
    runs.push_back(std::move(run));
  }
  if (!corrections.every_quote && runs.size() == readings.scanners.size())
    take_closing_tokens(trie, std::move(readings), runs);

  if (state.keeps_text) {
    sort_unique(log_);
    for (const std::string& text : log_) {
      if (starts_with(text, state.text)) corrections.compared.add(text);
    }
  }
  correct(trie, node, state, corrections);
}

bool MaskBuilder::surely_fits_within(const State& state, const Scanner& scanner) {
  Cost bound = bound_in_string(stepper_, state, scanner);
  if (budget_.is_limited()) return surely_fits(bound);
  // The length that the mask's own string lacks is part of the base cost, and not of the key.
  if (&state == origin_ && bound.tokens < kUnbounded)
    bound.tokens -= missing_length_tokens(stepper_, state, scanner);
  return fits(bound);
}

// A union of readings may end otherwise than each does alone, so a token is judged for all the
// readings that it closes at once.
void MaskBuilder::take_closing_tokens(const Trie& trie, State readings,
                                      const std::vector<std::shared_ptr<const Run>>& runs) {
  const auto is_like_first = [&](const auto& run) { return run->tails == runs[0]->tails; };
  if (has_only(runs, is_like_first)) {
    if (runs[0]->tails) take_tails(runs[0]->tails->trie, std::move(readings));
    return;
  }
  std::vector<const Tails*> tails;
  for (const auto& run : runs) tails.push_back(run->tails.get());
  const std::shared_ptr<const SharedTails> parts = lexicon_.share_out(trie, tails, kFollowers);
  for (const auto& part : *parts) {
    State takers = readings;
    takers.scanners.retain(
        [&, reading = 0](const Scanner&) mutable -> bool { return part.first[reading++]; });
    take_tails(part.second->trie, std::move(takers));
  }
}

void MaskBuilder::take_tails(const Trie& tails, State state) {
  const bool remembered = state.keeps_text;
  if (!stepper_.end_anonymous_string(state)) return;
  const bool was_anonymous = std::exchange(anonymous_, anonymous_ || remembered);
  visit_after_string(tails, Trie::kRoot, state, remembered);
  anonymous_ = was_anonymous;
}

void MaskBuilder::visit_after_string(const Trie& trie, uint32_t node, const State& state,
                                     bool hidden) {
  const size_t logged = log_.size();
  visit(trie, node, state);
  // The answer depends on whether the string equals those that were compared since.
  if (hidden && log_.size() > logged) facts_.is_reusable = false;
}

// Tokens that lead to the same place of the string have the same ending.
void MaskBuilder::take_by_ending(const Trie& trie, uint32_t node, const State& state,
                                 const Run& run, bool repeated) {
  State closed = state;
  std::optional<Way> way =
      stepper_.end_anonymous_string(closed) ? endings().way_after(state, closed) : std::nullopt;
  if (!way) return;
  const TextRule& rule = *state.scanners[0].rule;
  const TextPlace start = state.place(state.scanners[0]);
  // Counting the rest also tells which strings it writes, and the corrections have to know.
  const Cost rest = endings().bound(*way, budget_.is_limited());
  if (surely_fits(rest + Cost{tables_.survey->ending_tokens(rule, start, false)}))
    return writer_.add(run.inside);

  const auto groups = lexicon_.text_groups(trie, node, rule.dfa(), start, quoted_);
  steps_left_ -= repeated ? 0 : groups->steps;
  std::string chosen;
  // Places that the rule describes alike have the same ending.
  std::unordered_map<Key, bool, Key::Hash> verdicts;
  bool takes_all = true;
  for (const auto& group : groups->by_place) {
    TextPlace place = group.first;
    place.length += start.length;
    const bool is_live =
        place.decoder.pending() ? rule.live(place) : rule.live(place.state, place.length);
    bool is_allowed =
        is_live && surely_fits(rest + Cost{tables_.survey->own_ending_tokens(rule, place)});
    if (is_live && !is_allowed && may_work(8)) {
      Key described;
      rule.describe(place, kLongestEnding, described);
      const auto [verdict, is_new] = verdicts.try_emplace(described);
      if (is_new)
        verdict->second =
            endings().end_string(*way, state, rule, place) && fits(endings().cost(*way));
      is_allowed = verdict->second;
    }
    takes_all &= is_allowed == is_live;
    chosen += static_cast<char>(is_allowed);
  }
  writer_.add(takes_all ? run.inside : *lexicon_.some_of(*groups, chosen));
}

ByteSet MaskBuilder::doubtful_bytes(const State& state, const Corrections& corrections) const {
  ByteSet bytes;
  if (state.keeps_text) {
    bool known = false;
    const auto follow = [&](const StringSet& texts) {
      if (!texts.has_prefix(state.text)) return;
      known = true;
      bytes |= texts.bytes_after(state.text);
    };
    if (state.in_key) follow(state.frame->memory);
    if (state.frame->capture) follow(state.frame->mentioned());
    follow(corrections.compared);
    // Half a character is not yet part of the text, and its first ending may have no tokens.
    if (known && (state.decoder.pending() || !stepper_.speller.is_spellable()))
      return ByteSet::all();
    if (known) bytes |= ByteSet::of("\"\\");
  }
  for (const Scanner& scanner : state.scanners) {
    if (scanner.rule && !state.in_key) continue;
    const Words& words = tables_.shapes[scanner.shape].words;
    const WordSpan span = scanner.rule ? words.with_prefix(state.text) : scanner.span;
    if (span.empty()) continue;
    if (state.decoder.pending()) return ByteSet::all();
    bytes |= stepper_.next_bytes(words, span, state.offset);
    // An undeclared key may escape any character, and so spell a declared one.
    if (scanner.rule) bytes.add('\\');
  }
  return bytes;
}

void MaskBuilder::correct(const Trie& trie, uint32_t node, const State& state,
                          const Corrections& corrections) {
  const ByteSet doubtful = doubtful_bytes(state, corrections);
  if (doubtful.empty() && !corrections.every_quote) return;
  trie.each_child(node, corrections.every_quote ? ByteSet::all() : doubtful, [&](uint32_t child) {
    const uint8_t byte = trie.byte(child);
    const TrieNode& below = trie[child];
    if (!below.quote_below && (corrections.quotes_only || !doubtful.has(byte))) return;
    if (!may_step(state)) {
      writer_.clear(trie, below.begin, below.end);
      return;
    }

    State next = state;
    const bool alive = stepper_.step_string(next, byte, quoted_);
    const bool closes = byte == '"' && !state.decoder.pending() && quoted_;
    if (closes || (!alive && corrections.may_overreach))
      writer_.clear(trie, below.begin, below.end);
    if (!alive) return;
    if (closes) {
      visit_after_string(trie, child, next, state.keeps_text);
      return;
    }
    if (below.own_end > below.begin) {
      if (admits(next)) {
        writer_.set(trie, below.begin, below.own_end);
      } else {
        writer_.clear(trie, below.begin, below.own_end);
      }
    }
    if (below.own_end < below.end) correct(trie, child, next, corrections);
  });
}

}  // namespace constrain
