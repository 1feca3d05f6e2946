// The members that one container still needs, and its bracket.
#include <utility>

#include "json/closer.hpp"

namespace constrain {
namespace {

// More members than these are counted by their sum, which is a token or two too high.
constexpr int64_t kMostCountedMembers = 16, kMostCountedItems = 8;

// A member of an object's ending. Undeclared ones sort last, where the schema's order wants them.
struct Due {
  uint32_t property;
  std::string spelled_name;
  const Member* value;
  int32_t room;                          // Or -1, for the shallowest value.
  std::optional<std::string> text = {};  // A new string that it has instead.
};

}  // namespace

std::vector<std::string> Closer::unused_strings(
    const TextRule& rule, size_t count, const std::function<bool(const std::string&)>& is_used) {
  return stepper_.speller.unused_strings(rule, count, [&](const std::string& characters) {
    if (stepper_.log) stepper_.log->push_back(characters);
    return is_used(characters);
  });
}

Piece Closer::member(const Piece& like, std::string_view spelled_name, const Member& value,
                     int32_t room, bool is_followed) {
  Piece piece = like.part();
  counter.add(piece, std::string(spelled_name) + "\":");
  // Options differ only for a demand, and an object that has met its demands may take any.
  const auto room_of = [&](Option option) {
    return room < 0 ? tables_.nodes[option.node].height : room;
  };
  const Option option =
      cheapest(value, [&](Option one) { return tables_.price(one.node, room_of(one)); });
  add_value(piece, option.node, room_of(option));
  if (is_followed) counter.add(piece, ",\"");
  return piece;
}

void Closer::add_members(Piece& piece, const Frame& frame, const Thread& thread, Place place) {
  const Progress progress(tables_, frame, thread);
  const Shape& shape = progress.shape;
  int64_t shortfall = progress.shortfall();
  if (thread.missing + shortfall == 0 && !frame.can_add_new_string) return counter.add(piece, "}");
  counter.add(piece, place == Place::kBeforeMember ? "\"" : ",\"");
  if (!piece.is_written_out && thread.missing + shortfall > kMostCountedMembers) {
    const int64_t tokens = progress.bound().tokens;
    counter.skip(piece, tokens == kUnbounded ? tokens : tokens - std::strlen(",\"}"));
    return counter.add(piece, "}");
  }
  if (shortfall > piece.most_bytes && piece.is_written_out) return counter.skip(piece, kUnbounded);

  std::vector<Due> due;
  const auto declared = [&](uint32_t property, int32_t room) {
    const Property& one = shape.properties[property];
    return Due{property, stepper_.speller.spell(shape.words[one.rank]), &one.member, room};
  };
  uint32_t new_property = Progress::kUndeclared;
  std::optional<std::string> new_key;
  if (frame.can_add_new_string) {
    const auto [rule, property, key_class] = *progress.new_string();
    const auto found = unused_strings(*rule, 1, [&, is_key = key_class](const std::string& text) {
      return frame.mentioned().contains(text) || (is_key && shape.words.contains(text));
    });
    if (found.empty()) return counter.skip(piece, kUnbounded);
    if (key_class) {
      due.push_back({property, spelled(*rule, *(new_key = found[0])), &key_class->member, -1});
    } else {
      due.push_back(declared(new_property = property, -1));
      due.back().text = spelled(*rule, found[0]);
    }
    shortfall -= key_class || !shape.properties[property].required;
  }
  for (uint32_t property = tables_.orders_all_keys() ? thread.position : 0, left = thread.missing;
       left > 0; ++property) {
    property = shape.properties[property].next_required;
    if (progress.written(property)) continue;
    if (property != new_property) due.push_back(declared(property, progress.priced_room()));
    --left;
  }

  if (shortfall > 0) {
    std::vector<std::string> keys;
    const KeyClass* filler = nullptr;
    for (const KeyClass& key_class : shape.classes) {
      if (!progress.usable(key_class.member) ||
          (filler && filler->filler_tokens <= key_class.filler_tokens))
        continue;
      auto found = unused_strings(*key_class.rule, shortfall, [&](const std::string& text) {
        return text == new_key || shape.words.contains(text) || frame.memory.contains(text);
      });
      if (!found.empty()) filler = &key_class, keys = std::move(found);
    }
    std::vector<std::pair<int64_t, uint32_t>> optional;
    for (uint32_t property = 0; property < shape.properties.size(); ++property) {
      const Property& one = shape.properties[property];
      if (!one.required && property != new_property && !progress.written(property) &&
          progress.usable(one.member) && (!filler || one.filler_tokens <= filler->filler_tokens)) {
        optional.emplace_back(one.filler_tokens, property);
      }
    }
    std::sort(optional.begin(), optional.end());
    for (size_t index = 0; index < optional.size() && shortfall > 0; ++index, --shortfall) {
      due.push_back(declared(optional[index].second, -1));
    }
    for (size_t index = 0; index < keys.size() && shortfall > 0; ++index, --shortfall) {
      due.push_back(
          {Progress::kUndeclared, spelled(*filler->rule, keys[index]), &filler->member, -1});
    }
    if (shortfall > 0) return counter.skip(piece, kUnbounded);
  }

  std::stable_sort(due.begin(), due.end(), [](const Due& left, const Due& right) {
    return left.property < right.property;
  });
  for (const Due& one : due) {
    if (piece.has_failed()) return;
    const bool is_followed = &one != &due.back();
    if (one.text) {
      counter.add(piece, one.spelled_name + "\":\"" + *one.text + (is_followed ? "\",\"" : "\""));
    } else {
      counter.add(piece, member(piece, one.spelled_name, *one.value, one.room, is_followed));
    }
  }
  counter.add(piece, "}");
}

void Closer::add_items(Piece& piece, const Frame& frame, const Thread& thread, Place place) {
  const Progress progress(tables_, frame, thread);
  const Shape& shape = progress.shape;
  if (shape.pool) return add_pool_items(piece, frame, thread, place);
  const Cover* cover = shape.quotas.empty() ? nullptr : progress.cover();
  int64_t missing = std::max(progress.shortfall(), cover ? cover->items : 0);
  if (!piece.is_written_out && missing > kMostCountedItems) {
    const int64_t tokens = progress.bound().tokens;
    counter.skip(piece, tokens == kUnbounded ? tokens : tokens - 1);
    return counter.add(piece, "]");
  }

  bool is_first = place == Place::kBeforeMember;
  const auto comma = [&] { return std::exchange(is_first, false) ? "" : ","; };
  const auto add_item = [&](int32_t node, int32_t room) {
    counter.add(piece, comma());
    add_value(piece, node, room);
  };
  for (uint64_t counts = thread.counts; cover && missing > 0 && !piece.has_failed(); --missing) {
    const Cover& next = shape.covers[counts];
    const int32_t node = next.items > 0 ? next.first.node : shape.filler_node;
    if (next.items > 0) counts = shape.counts_after(counts, next.first);
    add_item(node, tables_.nodes[node].height);
  }
  for (int64_t index = frame.count; missing > 0 && index < shape.tuple_size(); ++index, --missing) {
    add_item(shape.items[index][0].node, progress.priced_room());
  }
  if (missing > 0 && !piece.has_failed()) {
    Piece item = piece.part(missing);
    add_value(item, shape.items.back()[0].node, progress.priced_room());
    // The sum counts short items with tokens that run from one into the next, so they are not cut.
    std::string row;
    for (; item.is_whole && missing > 0; --missing) row += comma() + item.head;
    counter.add(piece, row);
    for (; missing > 0 && !piece.has_failed(); --missing)
      counter.add(piece, comma()), counter.add(piece, item);
  }
  if (frame.can_add_new_string) {
    const TextRule& rule = *progress.new_string()->rule;
    const auto found = unused_strings(
        rule, 1, [&](const std::string& text) { return frame.mentioned().contains(text); });
    if (found.empty()) return counter.skip(piece, kUnbounded);
    counter.add(piece, comma() + ('"' + spelled(rule, found[0]) + '"'));
  }
  counter.add(piece, "]");
}

void Closer::add_pool_items(Piece& piece, const Frame& frame, const Thread& thread, Place place) {
  const Shape& shape = tables_.shapes[thread.shape];
  const Pool& pool = *shape.pool;
  int64_t missing =
      shape.minimum - static_cast<int64_t>(frame.memory.size()) - (place == Place::kInMember);
  if (missing <= 0) return counter.add(piece, "]");
  std::string comma = place == Place::kBeforeMember ? "" : ",";
  if (!piece.is_written_out) {
    // The item under way will strike off at least the cheapest.
    int64_t tokens = 0;
    for (size_t tier = pool.tier_tokens.size(); tier-- > 0;) {
      const int64_t owed = std::min<int64_t>(frame.marks[thread.position + tier], missing);
      tokens += owed * pool.tier_tokens[tier], missing -= owed;
    }
    counter.add(piece, comma + pool.quote);
    counter.skip(piece, tokens - pool.comma_tokens);
    return counter.add(piece, pool.quote + "]");
  }

  // Only stepping can tell which values the items so far have used, the one under way included.
  const auto advance = [&](State& state, std::string_view bytes) {
    return stepper_.step(state, bytes) &&
           (state.phase != Phase::kNumber || stepper_.end_number(state));
  };
  State state = *actual_;
  if (!advance(state, piece.head)) return counter.skip(piece, kUnbounded);
  for (auto value = pool.values.begin(); missing > 0 && value != pool.values.end(); ++value) {
    State next = state;
    if (!advance(next, comma + *value) || next.frame->memory.size() == state.frame->memory.size())
      continue;
    counter.add(piece, std::exchange(comma, ",") + *value);
    state = std::move(next), --missing;
  }
  if (missing > 0) counter.skip(piece, kUnbounded);
  counter.add(piece, "]");
}

}  // namespace constrain
