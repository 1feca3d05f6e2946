#include "context_free/runs.hpp"

#include <utility>

namespace constrain::context_free {
namespace {

// Setting more bits than this, one by one, is slower than uniting two masks.
constexpr uint32_t kMostSparse = 768;
// A probe for the states of free text: that takes it, and hardly any marker has it.
constexpr char32_t kCommonIdeograph = 0x4E00;
// With more tokens to walk again, a whole walk is as quick.
constexpr uint32_t kMostDiffering = 2000;
// A walk of so many steps takes most of a millisecond, and then a parallel state is worth looking
// for.
constexpr int64_t kSlowSteps = 20'000;
constexpr size_t kMostSlowStates = 8, kMostPairs = 2000;
// Passing over more children than these takes no longer.
constexpr uint32_t kMostSkipped = 128;
// For a walk that ran out of work. It is not kept.
const Run kNoRun;
constexpr std::u32string_view kShortlyEscaped = U"\n\"\\\t\r\b\f";

// A walk spends most of its time waiting for nodes, so it asks for those of a level all at once.
void prefetch([[maybe_unused]] const CharacterNode& node) {
#ifdef __GNUC__
  __builtin_prefetch(&node);
  __builtin_prefetch(&node + 1);
#endif
}

}  // namespace

std::vector<Completion> completions_of(const Language& language, const Decoder& decoder) {
  std::vector<Completion> completions;
  const auto add = [&](int32_t member, CharacterRange part) {
    const auto is_same = [&](const Completion& other) { return other.character_class == member; };
    if (std::any_of(completions.begin(), completions.end(), is_same)) return false;
    std::string bytes;
    decoder.spell(part.first, false, bytes);
    const auto is_single = [&](char byte) { return language.index.has_single(byte); };
    const int32_t tokens = std::all_of(bytes.begin(), bytes.end(), is_single)
                               ? bytes.size()
                               : language.count_tokens(bytes);
    if (tokens < kVeryFar) completions.push_back({member, std::move(bytes), tokens});
    return false;
  };
  // The first character of a class that is met counts, so those with short escapes come first.
  for (const char32_t character : decoder.after_backslash() ? kShortlyEscaped : U"")
    add(language.class_of(character), {character, character});
  for (const CharacterRange range : decoder.candidates())
    language.classes->alphabet.any_in(range, add);
  return completions;
}

class Runs::Walk {
 public:
  Walk(Runs& runs, bool all_exits)
      : runs_(runs), lexer_(runs.lexer_), trie_(runs.trie_), all_exits_(all_exits) {
    start_again();
  }

  void start_again() { run_ = {}, groups_.clear(), held_.clear(), exits_.clear(); }

  int64_t steps() const { return steps_; }

  // Each of these three returns whether all the tokens stay.
  bool enter(uint32_t index, int32_t state) {
    const CharacterNode& node = trie_[index];
    if (node.own_end == node.end) return hold(index, false, state), true;
    const LexerState& from = lexer_.expanded(state);
    if (takes_whole(node, from)) return hold(index, true, state), true;
    if (node.ends_token()) hold(index, false, state);
    return descend(node, state, from);
  }

  bool descend(const CharacterNode& node, int32_t state, const LexerState& from) {
    Outlook matters = from.takes;
    matters.unite(from.followers);
    if (!matters.meets(node.below) || lexer_.steps_left < 0) return false;
    // Deep in the trie, most nodes have one child.
    if (node.children_end == node.first_child + 1 && !wants_only_long_)
      return ++steps_,
             matters.has(trie_[node.first_child].bit) && step(node.first_child, state, from);
    SmallVector<uint32_t, 64> children;
    trie_.each_child(node, matters, [&](uint32_t child) {
      if (!wants_only_long_ || trie_.has_long(child))
        children.push_back(child), prefetch(trie_[child]);
    });
    const uint32_t count = node.children_end - node.first_child;
    steps_ += std::max(children.size(), std::min(count, kMostSkipped));
    bool all_stay = children.size() == count;
    // A leaf's first child would lie past the end, so this begins one node early.
    for (const uint32_t child : children) prefetch(trie_[trie_[child].first_child - 1]);
    for (const uint32_t child : children) all_stay &= step(child, state, from);
    return all_stay;
  }

  bool step(uint32_t index, int32_t state, const LexerState& from) {
    const CharacterNode& node = trie_[index];
    if (node.is_unfinished()) {
      const Outlook& blocks = trie_.unfinished(node).blocks;
      if (blocks.meets(from.takes) || blocks.meets(from.followers))
        hold(index, false, state, runs_.unfinished_number(node));
      return false;
    }
    const int32_t member = runs_.language_.class_of(node.character),
                  next = lexer_.next(from, member);
    const bool stays = next != kNothing && enter(index, next);
    if (!from.followers.has(node.bit) || (from.is_greedy && next != kNothing)) return stays;
    if (stays && !all_exits_) {
      run_.lacks_exits = true;
    } else {
      exits_.push_back({from.matched, member, static_cast<int32_t>(index)});
    }
    return stays;
  }

  bool takes_whole(const CharacterNode& node, const LexerState& here) {
    if (node.below.meets(here.leaves)) return false;
    const bool may_exit = !here.is_greedy && node.below.meets(here.followers);
    run_.lacks_exits |= may_exit && !all_exits_;
    return !(may_exit && all_exits_);
  }

  // Notes the node's own tokens, or with `is_whole` all those below it too.
  void hold(uint32_t index, bool is_whole, int32_t state, int32_t unfinished = kNothing) {
    if (run_.groups.empty() || run_.groups[last_].state != state ||
        run_.groups[last_].unfinished != unfinished) {
      if ((last_ = groups_.find(state, unfinished)) == kUnknown) {
        groups_.add(state, unfinished, last_ = static_cast<int32_t>(run_.groups.size()));
        run_.groups.push_back({state, unfinished, nullptr, 0, 0});
      }
    }
    const CharacterNode& node = trie_[index];
    const uint32_t end = is_whole ? node.end : node.own_end;
    run_.groups[last_].end += end - node.begin;
    Held* last = held_.empty() ? nullptr : &held_.back();
    if (last && last->group == last_ && last->end == node.begin) {
      last->end = end;
    } else {
      held_.push_back({last_, node.begin, end});
    }
  }

  // Walks the tokens that two states read differently, and notes them as left out of the run of the
  // second. Returns false if they are too many.
  bool walk_differences(uint32_t index, int32_t state, int32_t like) {
    const LexerState &from = lexer_.expanded(state), &other = lexer_.expanded(like);
    Outlook exits = from.followers;
    exits.unite(other.followers);
    const Language& language = runs_.language_;
    const Outlook differing = differences(state, like, exits);
    bool are_few = true;
    trie_.each_child(index, differing, [&](uint32_t child) {
      const CharacterNode& node = trie_[child];
      const bool may_part = !node.is_unfinished() && !exits.has(node.bit);
      const int32_t member = may_part ? language.class_of(node.character) : kNothing;
      const int32_t next = may_part ? lexer_.next(state, member) : kNothing,
                    next_like = may_part ? lexer_.next(like, member) : kNothing;
      if (!are_few || (may_part && next == next_like)) return;
      // Below the child, the two may soon come together again.
      const bool goes_on = next != kNothing && next_like != kNothing;
      const uint32_t end = goes_on ? node.own_end : node.end;
      if (!(are_few = run_.left_out.size() + end - node.begin <= kMostDiffering)) return;
      for (uint32_t place = node.begin; place < end; ++place)
        run_.left_out.push_back(trie_.token(place));
      if (!goes_on) return void(step(child, state, from));
      if (node.ends_token()) hold(child, false, next);
      if (node.own_end < node.end) are_few = walk_differences(child, next, next_like);
    });
    return are_few;
  }

  // Takes over the run of a like state for all the tokens that are not left out.
  void take_over(const Run& base) {
    if (!base.exits.empty()) std::sort(run_.left_out.begin(), run_.left_out.end());
    inherit(base, [&](uint32_t node) {
      const Token token = trie_.token(trie_[node].begin);
      return std::binary_search(run_.left_out.begin(), run_.left_out.end(), token);
    });
    run_.inherited = base.groups;
  }

  // The same for a parallel state and the short tokens. The long ones are walked.
  void take_over_parallel(const Run& base, int32_t state, const PairMap& counterparts) {
    wants_only_long_ = true;
    enter_root(state);
    run_.left_out = trie_.long_tokens();
    inherit(base, [&](uint32_t node) { return trie_.has_only_long(node); });
    for (Run::Group group : base.groups) {
      // Only long tokens reach a state that has no counterpart.
      group.state = counterparts.find(group.state, 0);
      if (group.state != kUnknown) run_.inherited.push_back(std::move(group));
    }
  }

  void enter_root(int32_t state) {
    const CharacterNode& root = trie_[CharacterTrie::kRoot];
    for (uint32_t kind = root.first_child; kind < root.children_end; ++kind) {
      if (trie_[kind].begin < trie_[kind].end) enter(kind, state);
    }
  }

  Run finish() {
    pack_groups();
    pack_exits();
    run_.steps = steps_ + static_cast<int64_t>(run_.groups.size() + run_.inherited.size());
    runs_.other_bytes_ +=
        sizeof(Run) + (run_.groups.capacity() + run_.inherited.capacity()) * sizeof(Run::Group) +
        4 * (run_.tokens.size() + run_.left_out.capacity()) +
        run_.exits.capacity() * sizeof(Run::Exit);
    return std::move(run_);
  }

 private:
  // The characters that two states read differently. A walk meets each pair in several branches.
  Outlook differences(int32_t state, int32_t like, const Outlook& exits) {
    for (const Difference& known : differences_) {
      if (known.state == state && known.like == like) return known.characters;
    }
    const LexerState &from = lexer_[state], &other = lexer_[like];
    Outlook differing = from.matched == other.matched ? Outlook() : exits;
    const Language& language = runs_.language_;
    for (int32_t member = 0; member < language.class_count(); ++member) {
      if (lexer_.next(from, member) != lexer_.next(other, member))
        differing.unite(language.class_outlooks[member]);
    }
    steps_ += language.class_count() / 8;
    if (differences_.size() < kKeptDifferences) differences_.push_back({state, like, differing});
    return differing;
  }

  // Adds the exits of the base, but for those at nodes whose tokens were walked.
  template <typename WasWalked>
  void inherit(const Run& base, WasWalked was_walked) {
    for (const Run::Exit exit : base.exits) {
      const List list = runs_.entries(exit.entries);
      for (size_t index = 0; index < list.size(); index += 2) {
        if (!was_walked(list[index + 1]))
          exits_.push_back({exit.terminals, list[index], list[index + 1]});
      }
    }
    run_.base = &base, run_.lacks_exits |= base.lacks_exits, steps_ += base.steps;
    if (base.all) return;
    const auto all = std::make_shared<Bits>(runs_.language_.index.mask_words());
    for (const Token token : base.tokens) set_bit(all->data(), token);
    for (const Run::Group& group : base.groups) {
      if (group.dense) unite(all->data(), *group.dense);
    }
    base.all = all, runs_.other_bytes_ += 4 * all->size();
  }

  void pack_groups() {
    // So far, a group's end is the number of its tokens.
    uint32_t sparse = 0;
    std::map<int32_t, std::vector<Stretch>> dense;
    SmallVector<std::vector<Stretch>*, 16> stretches;
    for (Run::Group& group : run_.groups) {
      const uint32_t count = std::exchange(group.end, sparse);
      group.begin = sparse;
      stretches.push_back(count > kMostSparse ? &dense[stretches.size()] : nullptr);
      sparse += count > kMostSparse ? 0 : count;
    }
    run_.tokens.resize(sparse);
    for (const Held held : held_) {
      if (stretches[held.group]) {
        stretches[held.group]->push_back({held.begin, held.end});
        continue;
      }
      uint32_t& end = run_.groups[held.group].end;
      for (uint32_t place = held.begin; place < held.end; ++place)
        run_.tokens[end++] = trie_.token(place);
    }
    for (auto& [group, own] : dense) run_.groups[group].dense = bits_of(own);
  }

  std::shared_ptr<const Bits> bits_of(std::vector<Stretch>& stretches) {
    // A token that a terminal may begin at in several places is held once for each.
    const auto is_before = [](Stretch left, Stretch right) { return left.begin < right.begin; };
    if (!std::is_sorted(stretches.begin(), stretches.end(), is_before))
      std::sort(stretches.begin(), stretches.end(), is_before);
    size_t last = 0;
    for (const Stretch one : stretches) {
      if (one.begin > stretches[last].end) stretches[++last] = one;
      stretches[last].end = std::max(stretches[last].end, one.end);
    }
    stretches.resize(last + 1);
    const auto bits = std::make_shared<Bits>(runs_.language_.index.mask_words());
    trie_.set_bits(stretches, bits->data());
    runs_.other_bytes_ += 4 * bits->size();
    return bits;
  }

  // In the order of the walk, which does not depend on how the lists of terminals are numbered.
  void pack_exits() {
    std::vector<std::vector<int32_t>>& lists = runs_.exit_lists_;
    PairMap& places = groups_;
    places.clear();
    int32_t place = 0;
    for (const Exit exit : exits_) {
      if (run_.exits.empty() || run_.exits[place].terminals != exit.terminals) {
        if (places.add(exit.terminals, 0, static_cast<int32_t>(run_.exits.size())))
          run_.exits.push_back({exit.terminals, kNothing});
        lists.resize(std::max(lists.size(), run_.exits.size()));
        place = places.find(exit.terminals, 0);
      }
      lists[place].push_back(exit.character_class), lists[place].push_back(exit.node);
    }
    for (size_t index = 0; index < run_.exits.size(); ++index) {
      std::vector<int32_t>& list = lists[index];
      const size_t entries = run_.exits[index].entries = runs_.entries_.number(list);
      if (entries == runs_.firsts_.size()) {
        Outlook& first = runs_.firsts_.emplace_back();
        for (size_t node = 1; node < list.size(); node += 2) first.add(trie_.bit(list[node]));
      }
      list.clear();
    }
  }

  struct Difference {
    int32_t state, like;
    Outlook characters;
  };
  static constexpr uint32_t kKeptDifferences = 32;

  SmallVector<Difference, kKeptDifferences> differences_;
  Runs& runs_;
  Lexer& lexer_;
  const CharacterTrie& trie_;
  const bool all_exits_;
  Run run_;
  PairMap& groups_ = runs_.groups_;
  int32_t last_ = 0;
  bool wants_only_long_ = false;
  std::vector<Held>& held_ = runs_.held_;
  std::vector<Exit>& exits_ = runs_.exits_;
  int64_t steps_ = 0;
};

size_t Runs::bytes() const {
  return known_.bytes() + known_unfinished_.bytes() + entries_.bytes() + unfinished_.bytes() +
         4 * unfinished_numbers_.capacity() + firsts_.capacity() * sizeof(Outlook) + other_bytes_;
}

const Run* Runs::known(int32_t source, int32_t state, bool all_exits) const {
  const int32_t number = known_.find(2 * state + all_exits, source);
  return number == kUnknown ? nullptr : &runs_[number];
}

template <typename Begin>
const Run& Runs::find(int32_t source, int32_t state, bool all_exits, Begin begin) {
  if (const Run* run = known(source, state, all_exits)) return *run;
  Walk walk(*this, all_exits);
  begin(walk);
  if (lexer_.steps_left < 0) return kNoRun;
  const Run& run = runs_.add(walk.finish());
  known_.add(2 * state + all_exits, source, static_cast<int32_t>(runs_.size()) - 1);
  return run;
}

const Run& Runs::below(uint32_t index, int32_t state, bool all_exits) {
  const int32_t source = -1 - static_cast<int32_t>(index);
  if (const Run* run = known(source, state, all_exits)) return *run;
  const bool is_root = index == CharacterTrie::kRoot;
  const int32_t like = is_root ? looping_state_like(state) : kNothing;
  const Run* base = like == kNothing ? nullptr : &below(index, like, all_exits);
  return find(source, state, all_exits, [&](Walk& walk) {
    if (!is_root) return void(walk.descend(trie_[index], state, lexer_.expanded(state)));
    // A run that has taken over another is not taken over in turn.
    if (base && base != &kNoRun && !base->base && walk.walk_differences(index, state, like))
      return walk.take_over(*base);
    walk.start_again();
    for (const int32_t earlier : slow_states_) {
      const Run* run = known(source, earlier, all_exits);
      PairMap counterparts;
      if (run && !run->base && are_parallel(earlier, state, counterparts))
        return walk.take_over_parallel(*run, state, counterparts);
    }
    walk.enter_root(state);
    if (walk.steps() < kSlowSteps) return;
    slow_states_.insert(slow_states_.begin(), state);
    slow_states_.resize(std::min(slow_states_.size(), kMostSlowStates));
  });
}

bool Runs::are_parallel(int32_t earlier, int32_t state, PairMap& counterparts) {
  struct Pair {
    int32_t earlier, state;
    uint32_t characters;
  };
  std::vector<Pair> pairs{{earlier, state, 0}};
  counterparts.add(earlier, 0, state);
  for (size_t done = 0; done < pairs.size() && pairs[done].characters < CharacterTrie::kShort;
       ++done) {
    const Pair pair = pairs[done];
    if (pairs.size() > kMostPairs || lexer_[pair.earlier].matched != lexer_[pair.state].matched ||
        lexer_[pair.earlier].is_greedy != lexer_[pair.state].is_greedy)
      return false;
    for (int32_t member = 0; member < language_.class_count(); ++member) {
      const int32_t theirs = lexer_.next(pair.earlier, member),
                    ours = lexer_.next(pair.state, member);
      if ((theirs == kNothing) != (ours == kNothing)) return false;
      if (theirs == kNothing) continue;
      if (counterparts.add(theirs, 0, ours)) pairs.push_back({theirs, ours, pair.characters + 1});
      if (counterparts.find(theirs, 0) != ours) return false;
    }
  }
  return true;
}

int32_t Runs::looping_state_like(int32_t state) {
  const int32_t wide = language_.class_of(kCommonIdeograph), like = lexer_.next(state, wide);
  return like != kNothing && like != state && lexer_.next(like, wide) == like ? like : kNothing;
}

const Run& Runs::entering(int32_t entries, int32_t start, bool all_exits) {
  return find(entries, start, all_exits, [&](Walk& walk) {
    const List list = entries_[entries];
    const LexerState& from = lexer_.expanded(start);
    for (size_t index = 0; index < list.size(); index += 2) {
      if (lexer_.next(from, list[index]) != kNothing) prefetch(trie_[list[index + 1]]);
    }
    for (size_t index = 0; index < list.size(); index += 2) {
      const int32_t next = lexer_.next(from, list[index]);
      if (next != kNothing) walk.enter(list[index + 1], next);
    }
  });
}

int32_t Runs::unfinished_number(const CharacterNode& node) {
  if (node.character >= unfinished_numbers_.size())
    unfinished_numbers_.resize(2 * node.character + 1, kUnknown);
  int32_t& number = unfinished_numbers_[node.character];
  return number == kUnknown ? number = number_of(trie_.unfinished(node)) : number;
}

int32_t Runs::number_of(const Unfinished& unfinished) {
  const CharacterRange range = unfinished.range;
  // Most ranges lie within one class, and are then alike if they lack as many bytes.
  const Alphabet& alphabet = language_.classes->alphabet;
  int32_t parts = 0;
  alphabet.any_in(range, [&](uint32_t, CharacterRange) { return ++parts > 1; });
  const bool is_plain = parts == 1 && language_.has_all_continuations;
  const int32_t first = is_plain ? -1 - language_.class_of(range.first) : range.first;
  const int32_t second = is_plain ? utf8_length(range.first) - unfinished.bytes.size() : range.last;
  int32_t number = known_unfinished_.find(first, second);
  if (number != kUnknown) return number;
  std::vector<int32_t> pairs;
  for (const Completion& completion : completions_of(language_, unfinished.decoder)) {
    pairs.push_back(completion.character_class), pairs.push_back(completion.tokens);
  }
  known_unfinished_.add(first, second, number = unfinished_.number(pairs));
  return number;
}

}  // namespace constrain::context_free
