#include "masks/lexicon.hpp"

#include <map>
#include <unordered_map>

#include "automaton/moves.hpp"
#include "masks/sweep.hpp"

namespace constrain {
namespace {

using Result = Decoder::Result;

// Setting more bits than this, one by one, is slower than copying a whole mask.
constexpr size_t kMostSparse = 768;

void append_own(const Trie& trie, uint32_t node, std::vector<Token>& tokens) {
  for (uint32_t place = trie[node].begin; place < trie[node].own_end; ++place) {
    tokens.push_back(trie.token(place));
  }
}

// Calls `visitor.inside(node, place, swept)` for each live node, and goes below it if that says
// true. Calls `visitor.closed(node)` at each quote that closes the string. `swept` says whether
// the path keeps to the bytes of the sweep.
template <typename Visitor>
void walk_text(const Trie& trie, uint32_t node, const TextRule& rule, const TextPlace& place,
               bool quoted, const Sweep* sweep, Visitor& visitor) {
  const TrieNode& parent = trie[node];
  for (uint32_t child = parent.first_child; child < parent.children_end; ++child) {
    const uint8_t byte = trie.byte(child);
    TextPlace next = place;
    const Result result = next.decoder.feed(byte, quoted);
    if (result == Result::kDead) continue;
    if (result == Result::kClosed) {
      if (rule.accepts(next.state, next.length)) visitor.closed(child);
      continue;
    }
    if (result == Result::kPending) {
      if (!rule.live(next)) continue;
    } else {
      next.state = rule.dfa().after(next.state, next.decoder.character());
      if (!rule.live(next.state, ++next.length)) continue;
    }
    const bool swept = sweep && (is_continuation(byte) ||
                                 (node == Trie::kRoot ? sweep->first : sweep->later).has(byte));
    if (visitor.inside(child, next, swept)) {
      walk_text(trie, child, rule, next, quoted, swept ? sweep : nullptr, visitor);
    }
  }
}

void walk_number(const Trie& trie, uint32_t node, const NumberRule& rule, std::string& text,
                 std::vector<Token>& inside, std::vector<uint32_t>& ends) {
  static const ByteSet separators = ByteSet::of(",]} \n");
  for (uint32_t child = trie[node].first_child; child < trie[node].children_end; ++child) {
    const uint8_t byte = trie.byte(child);
    if (separators.has(byte)) {
      if ((ends.empty() || ends.back() != node) && rule.accepts(text)) ends.push_back(node);
    } else if (byte <= 'e' && continues_number(text, byte)) {
      text += static_cast<char>(byte);
      if (rule.live(text)) {
        append_own(trie, child, inside);
        walk_number(trie, child, rule, text, inside, ends);
      }
      text.pop_back();
    }
  }
}

void walk_outline(const Trie& trie, uint32_t node, const Outline& outline, int32_t state,
                  std::map<int32_t, std::vector<Token>>& by_target, OutlineRun& run) {
  const TrieNode& parent = trie[node];
  if (parent.own_end < parent.end && outline[state].document != Outline::kNone) {
    run.entries.emplace_back(node, state);
  }
  for (uint32_t child = parent.first_child; child < parent.children_end; ++child) {
    const int32_t target = outline.after(state, trie.byte(child));
    if (target == Outline::kNone) continue;
    if (trie.ends_token(child)) append_own(trie, child, by_target[target]);
    walk_outline(trie, child, outline, target, by_target, run);
  }
}

}  // namespace

std::shared_ptr<const Run> Lexicon::text_run(const Trie& trie, uint32_t node, const TextRule& rule,
                                             const TextPlace& place, bool quoted) {
  Key key;
  key.add(trie.identity(), 2 * uint64_t{node} + quoted);
  rule.describe(place, trie[node].height, key);
  if (auto known = runs_.find<Run>(key)) return known;

  std::optional<Sweep> sweep;
  if (&trie == &index.trie() && node == Trie::kRoot && !place.decoder.pending()) {
    sweep = find_sweep(rule, place, trie[node].height, quoted);
  }
  struct Visitor {
    const Trie& trie;
    const Columns& columns;
    const std::optional<Sweep>& sweep;
    int64_t last_swept_length;
    std::vector<Token> tokens = {};
    std::vector<uint32_t> quotes = {};
    int64_t nodes = 0;

    void closed(uint32_t child) { quotes.push_back(child); }
    bool inside(uint32_t child, const TextPlace& next, bool swept) {
      ++nodes;
      const int64_t length = next.length + next.decoder.pending();
      if (!swept || length > last_swept_length) append_own(trie, child, tokens);
      return !swept || !(columns.below(child) & sweep->others).empty() ||
             (!sweep->dead_beyond && length + trie[child].height > last_swept_length);
    }
  } visitor{trie, columns_, sweep, sweep ? place.length + sweep->length : 0};
  walk_text(trie, node, rule, place, quoted, sweep ? &*sweep : nullptr, visitor);

  Bits dense;
  if (sweep) {
    dense = *swept(sweep->first, sweep->later);
    columns_.keep_at_most(dense, sweep->length);
  }
  auto run = std::make_shared<Run>();
  run->steps = visitor.nodes / 2 + static_cast<int64_t>(dense.size());
  run->inside = pack(std::move(visitor.tokens), std::move(dense));
  if (!visitor.quotes.empty()) run->tails = tails_of(trie, visitor.quotes);
  runs_.store(key, run, sizeof(Run) + 4 * run->inside.sparse.capacity());
  return run;
}

std::shared_ptr<const Run> Lexicon::number_run(const Trie& trie, uint32_t node,
                                               const NumberRule& rule, const std::string& text) {
  Key key;
  key.add(0, trie.identity(), node);
  rule.describe(text, key);
  if (auto known = runs_.find<Run>(key)) return known;

  auto run = std::make_shared<Run>();
  std::vector<Token> inside;
  std::string growing = text;
  walk_number(trie, node, rule, growing, inside, run->ends);
  run->steps = 4 * static_cast<int64_t>(inside.size());
  run->inside = pack(std::move(inside));
  runs_.store(key, run, sizeof(Run) + 4 * (run->inside.sparse.capacity() + run->ends.capacity()));
  return run;
}

std::shared_ptr<const OutlineRun> Lexicon::outline_run(const Trie& trie, uint32_t node,
                                                       const Outline& outline, int32_t state) {
  Key key;
  key.add(trie.identity(), node, outline.identity(), state);
  if (auto known = outline_runs_.find<OutlineRun>(key)) return known;

  auto run = std::make_shared<OutlineRun>();
  std::map<int32_t, std::vector<Token>> by_target;
  walk_outline(trie, node, outline, state, by_target, *run);
  std::vector<Token> inside;
  size_t bytes = sizeof(OutlineRun) + 8 * run->entries.capacity();
  for (auto& [target, tokens] : by_target) {
    inside.insert(inside.end(), tokens.begin(), tokens.end());
    run->by_target.emplace_back(target, pack(std::move(tokens)));
    bytes += sizeof run->by_target.back() + 4 * run->by_target.back().second.sparse.capacity();
  }
  run->inside = pack(std::move(inside));
  outline_runs_.store(key, run, bytes + 4 * run->inside.sparse.capacity());
  return run;
}

std::shared_ptr<const EndingGroups> Lexicon::ending_groups(const Trie& trie, uint32_t node,
                                                           const TextRule& rule,
                                                           const TextPlace& place,
                                                           const Stepper& stepper) {
  // An ending depends on the exact length that is missing, and on all the room that it may use.
  Key key;
  key.add(trie.identity(), node, stepper.tables.quoted,
          std::max<int64_t>(rule.minimum() - place.length, 0));
  rule.describe(place, stepper.tables.spellable ? trie[node].height : kLongestEnding, key);
  if (auto known = groups_.find<EndingGroups>(key)) return known;

  struct Visitor {
    const Trie& trie;
    const TextRule& rule;
    const Stepper& stepper;
    std::map<std::string, std::vector<Token>> by_ending = {};
    std::unordered_map<uint64_t, std::vector<Token>*> by_place = {};
    int64_t nodes = 0;

    void closed(uint32_t) {}
    bool inside(uint32_t child, const TextPlace& next, bool) {
      ++nodes;
      if (!trie.ends_token(child)) return true;
      std::vector<Token>* pending = nullptr;
      std::vector<Token>*& group =
          next.decoder.pending() ? pending
                                 : by_place[static_cast<uint64_t>(next.length) << 32 | next.state];
      if (!group) {
        stepper.speller.any_ending(rule, next, [&](const std::string& characters) {
          group = &by_ending[spell_ending(stepper, rule, next, characters)];
          return true;
        });
      }
      if (group) append_own(trie, child, *group);
      return true;
    }
  } visitor{trie, rule, stepper};
  walk_text(trie, node, rule, place, stepper.tables.quoted, nullptr, visitor);

  auto groups = std::make_shared<EndingGroups>();
  groups->steps = visitor.nodes;
  size_t bytes = 0;
  for (auto& [ending, tokens] : visitor.by_ending) {
    const auto& group = groups->by_ending.emplace_back(ending, pack(std::move(tokens)));
    bytes += sizeof group + ending.size() + 4 * group.second.sparse.capacity();
  }
  groups_.store(key, groups, bytes);
  return groups;
}

std::shared_ptr<const Bits> Lexicon::swept(const ByteSet& first, const ByteSet& later) {
  Key key;
  for (size_t word = 0; word < first.words.size(); ++word) {
    key.add(first.words[word], later.words[word]);
  }
  if (auto known = sweeps_.find<Bits>(key)) return known;
  auto bits = std::make_shared<const Bits>(columns_.made_of(first, later));
  sweeps_.store(key, bits, 4 * bits->size());
  return bits;
}

// Equal sets are stored once, which also keeps the common ones in the processor's cache.
std::shared_ptr<const Bits> Lexicon::shared(Bits bits) {
  Key key;
  key.add(std::hash<std::string_view>{}(
      {reinterpret_cast<const char*>(bits.data()), bits.size() * sizeof(uint32_t)}));
  if (auto known = bits_.find<Bits>(key); known && *known == bits) return known;
  auto stored = std::make_shared<const Bits>(std::move(bits));
  bits_.store(key, stored, 4 * stored->size());
  return stored;
}

TokenSet Lexicon::pack(std::vector<Token> tokens, Bits dense) {
  if (dense.empty() && tokens.size() <= kMostSparse) return {nullptr, std::move(tokens)};
  dense.resize(index.mask_words());
  for (const Token token : tokens) set_bit(dense.data(), token);
  return {shared(std::move(dense)), {}};
}

std::shared_ptr<const Trie> Lexicon::tails_of(const Trie& trie,
                                              const std::vector<uint32_t>& quotes) {
  Key key;
  key.add(trie.identity());
  key.add_text({reinterpret_cast<const char*>(quotes.data()), quotes.size() * sizeof(uint32_t)});
  if (auto known = tails_.find<Trie>(key)) return known;

  // Whatever follows a string begins with whitespace or one of these.
  static const ByteSet follows = ByteSet::of(",:]} \n");
  std::vector<TrieEntry> entries;
  for (const uint32_t quote : quotes) {
    for (uint32_t place = trie[quote].begin; place < trie[quote].end; ++place) {
      const std::string_view tail = trie.text(place).substr(trie[quote].depth);
      if (tail.empty() || follows.has(tail[0])) entries.push_back({tail, trie.token(place)});
    }
  }
  auto tails = std::make_shared<const Trie>(std::move(entries));
  tails_.store(key, tails, tails->bytes());
  return tails;
}

}  // namespace constrain
